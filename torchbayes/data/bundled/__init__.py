"""The real data that the studies run on. CREDITS.md beside this file gives sources and licences."""

from pathlib import Path

from torchbayes.core.settings import one_of

FILES = {
    "nursery": "nursery.csv.gz",
    "spambase": "spambase.csv.gz",
    "banana": "banana.csv.gz",
    "motorcycle": "motorcycle.csv",
    "nile": "nile.csv",
    "drivers": "drivers.csv",
    "birthwt": "birthwt.csv",
    "hello": "hello.wav",
    "sentences": "sentences.wav",
}
# Training and test rows, where a set is customarily split by number. None is all the rest.
SPLITS: dict[str, tuple[int, int | None]] = {
    "spambase": (500, None),
    "banana": (400, None),
    "motorcycle": (40, 53),
}


def bundled_path(name: str) -> Path:
    """The file of nursery, spambase, banana, motorcycle, nile, drivers, birthwt, hello or sentences."""
    return Path(__file__).with_name(FILES[one_of("The bundled set", name, FILES)])
