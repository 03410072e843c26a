"""Who speaks when, from a file in NIST's RTTM format."""

import math

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.data.files import PathLike, existing_file, parsing
from torchbayes.data.formats.text import encoding_of
from torchbayes.data.options import Reading

MOST_BYTES = 100_000_000


def read_rttm(path: PathLike, recording: str) -> list[tuple[float, float, int]]:
    """The turns of the recording of that name, or of the only one: (start, stop, speaker's number), in order."""
    file = existing_file(path)
    recordings = dict[str, list[tuple[float, float, str]]]()
    if file.stat().st_size > MOST_BYTES:
        raise InputError(f"{file} is too large for an RTTM file: the limit is {MOST_BYTES // 10**6} MB.")
    with parsing(file):
        content = file.read_bytes()
        lines = content.decode(encoding_of(content, Reading().encodings)).splitlines()
    for number, fields in enumerate(map(str.split, lines), 1):
        if fields and fields[0].upper() == "SPEAKER":  # the others are comments, words and the like
            recordings.setdefault(_recording(fields), []).append(_turn(fields, f"{file}, line {number}"))
    if not recordings:
        raise InputError(f"{file} has no line that begins with SPEAKER, so it is no RTTM file of speaker turns.")
    name = "_".join(recording.split())
    if name not in recordings and len(recordings) > 1:
        raise InputError(f'{file} has the turns of {listing(recordings)}, and none of "{name}".')
    turns = sorted(recordings.get(name) or next(iter(recordings.values())))
    speakers = {speaker: number for number, speaker in enumerate(dict.fromkeys(turn[2] for turn in turns))}
    return [(start, stop, speakers[speaker]) for start, stop, speaker in turns]


def _recording(fields: list[str]) -> str:
    return fields[1] if len(fields) > 1 else ""


def _turn(fields: list[str], place: str) -> tuple[float, float, str]:
    try:
        start, length = float(fields[3]), float(fields[4])
        # A name with spaces runs on to the two fields that end the line.
        speaker = " ".join(fields[7:-2]) or fields[7]
    except (ValueError, IndexError) as error:
        raise InputError(f"{place}: fields 4, 5 and 8 must be a start, a length and a speaker.") from error
    if not (0 <= start < math.inf and 0 <= length < math.inf):
        raise InputError(f"{place}: the start and the length must be seconds from 0 up, not {start} and {length}.")
    return start, start + length, speaker
