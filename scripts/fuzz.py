"""Damage sample files at random, and check that reading them gives a result or an InputError, and nothing else.

python scripts/fuzz.py tables 600
python scripts/fuzz.py models 600
"""

import gzip
import random
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

import torchbayes as tb
from torchbayes.core.ranks import ALONE
from torchbayes.data.source import DataSource
from torchbayes.data.stream import open_split

TOKENS = [
    *(bytes([byte]) for byte in b",;\t|\"' \n\r#.-$%e09\0\xff"),
    b"NA",
    b"inf",
    b"1e999",
    b"Total",
    b"31/02/2024",
    b"9" * 25,
]


def tables(folder: Path) -> list[Path]:
    table = tb.data.read_table(tb.data.bundled_path("nile")).head(12).assign(town=["Köln", "a b"] * 6, share=0.25)
    table["day"] = np.arange("2024-01-25", 12, dtype="datetime64[D]")
    for name, separator, decimal in (
        ("a.csv", ",", "."),
        ("b.csv", ";", ","),
        ("c.tsv", "\t", "."),
        ("d.txt", " ", "."),
    ):
        table.to_csv(folder / name, sep=separator, decimal=decimal, index=name == "b.csv", date_format="%d/%m/%Y")
    (folder / "e.csv.gz").write_bytes(gzip.compress((folder / "a.csv").read_bytes()))
    (folder / "f.arff").write_text("@attribute a numeric\n@attribute b {x,y}\n@data\n1,x\n{0 2,1 y}\n")
    table.to_json(folder / "g.jsonl", orient="records", lines=True, date_format="iso")
    table.to_json(folder / "g.json", orient="records", date_format="iso")
    for suffix in ("zip", "bz2", "xz"):
        table.to_csv(folder / f"e.csv.{suffix}", index=False)
    table.to_feather(folder / "m.feather")
    table.to_stata(folder / "n.dta", version=118)
    table.to_excel(folder / "h.xlsx")
    table.to_parquet(folder / "i.parquet")
    np.save(folder / "j.npy", np.eye(3))
    np.savez(folder / "k.npz", X=np.eye(3), y=np.arange(3))
    scipy.io.savemat(folder / "l.mat", {"X": np.eye(3)}, do_compression=True)
    return sorted(folder.iterdir())


def damaged(content: bytes, chance: random.Random) -> bytes:
    for _ in range(chance.choice([1, 1, 2, 4, 12])):
        start, other = (chance.randrange(len(content) + 1) for _ in range(2))
        piece = chance.choice([chance.choice(TOKENS), chance.randbytes(1), content[other : other + 20], b""])
        content = content[:start] + piece + content[start + chance.choice([0, len(piece), len(piece), 5]) :]
    return content[: chance.randrange(len(content) + 1)] if chance.random() < 0.1 else content


def streamed(file: Path) -> None:
    list(open_split(DataSource(path=str(file), stream=True, chunk_megabytes=2e-4), ALONE, stratify=True).parts(""))


def main(target: str, seconds: float) -> None:
    warnings.simplefilter("ignore")
    chance, outcomes, end = random.Random(0), Counter[str](), time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder:
        models = sorted((Path(__file__).parents[1] / "tests/storage").glob("*/*.safetensors"))
        samples = [(file.name, file.read_bytes()) for file in (tables(Path(folder)) if target == "tables" else models)]
        while time.monotonic() < end:
            name, content = chance.choice(samples)
            Path(folder, name).write_bytes(content := damaged(content, chance))
            read: Any = chance.choice([tb.data.read_table, streamed]) if target == "tables" else tb.load
            try:
                read(Path(folder, name))
                outcomes["read"] += 1
            except tb.InputError:
                outcomes["refused"] += 1
            except Exception as error:
                if not outcomes[kind := repr(error)[:60]]:
                    print(name, content[:600], traceback.format_exc(-3), sep="\n", flush=True)
                outcomes[kind] += 1
    print(dict(outcomes))
    sys.exit(bool(outcomes.keys() - {"read", "refused"}))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
