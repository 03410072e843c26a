"""Who speaks when. Each recording is judged under the prior that is best on all the others."""

import json
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d
from scipy.signal import butter, resample_poly, sosfilt

import torchbayes as tb
from benchmarks.harness import SHARED, isolated, main, peak_megabytes, report, timed
from torchbayes.changepoint import f1_score
from torchbayes.data.formats.audio import read_rttm
from torchbayes.speech import Turn
from torchbayes.speech.features import speech_frames, spoken_frames
from torchbayes.speech.search import contenders, shared_among
from torchbayes.speech.turns import changes_of, turns_of, wrong_speaker_share
from torchbayes.speech.voices import COUNTING, DISTINCT, LABELLING, Blocks, VoicePrior

Sound = NDArray[np.float64]
CONVERSATIONS = ("call", "dev00", "dev01")
ONE_MEETING = ("dev00", "dev01")  # so they are left out together
SHORT_TURNS = ("turns of 0.8 s", "turns of 1.2 s", "turns of 1.6 s")
COUNTINGS = [VoicePrior(*values) for values in product((9.0, 11.0, 13.0), [90.0], (5.0, 7.0), (0.0, 4.0, 8.0, 12.0))]
LABELLINGS = [VoicePrior(*values) for values in product((4.0, 5.0, 7.0, 9.0), (200.0, 400.0, 800.0), [4.0])]
THRESHOLDS = [hundredths / 100 for hundredths in range(26)]


def _first_is_quiet(sound: Sound, rate: int, truth: Sequence[Turn]) -> Sound:
    gains = np.ones(len(sound))
    for start, stop, speaker in truth:
        if speaker == truth[0].speaker:
            gains[int(start * rate) : int(stop * rate)] = 10 ** (-10 / 20)
    return sound * gains


CONDITIONS: dict[str, Callable[[Sound, int, Sequence[Turn]], Sound]] = {
    "as recorded": lambda sound, *_: sound,
    "300 to 3,400 Hz": lambda sound, rate, _: sosfilt(butter(6, [300, 3400], "band", fs=rate, output="sos"), sound),
    "white noise 20 dB down": lambda sound, *_: np.random.default_rng(0).normal(sound, sound.std() / 10),
    "one person 10 dB down": _first_is_quiet,
}


class Errors(NamedTuple):
    told: NDArray[np.float64]  # (labellings,)
    untold: NDArray[np.float64]  # (countings times thresholds,)
    one_voice: float


def _errors(
    sound: Sound, rate: int, error: Callable[[list[Turn]], float], speakers: int, device: torch.device
) -> Errors:
    frames, untold = speech_frames(torch.tensor(sound), rate, device), []
    spoken = spoken_frames(frames.values[:, 0])
    blocks, owners = Blocks.of(frames.values, spoken, COUNTING)

    def of(labels: torch.Tensor) -> float:
        return error(turns_of(frames, spoken, labels[owners]))

    for prior in COUNTINGS:
        path = [(of(labels), distinctness) for labels, distinctness in contenders(blocks.under(prior))]
        untold += [next(error for error, distinctness in path if distinctness > least) for least in THRESHOLDS]
    told = [of(shared_among(blocks.under(prior), speakers)) for prior in LABELLINGS]
    return Errors(np.array(told), np.array(untold), path[-1][0])


def _of_turns(sound: Sound, rate: int, truth: Sequence[Turn], device: torch.device) -> Errors:
    """The shares given to the wrong speaker."""
    return _errors(
        sound, rate, partial(wrong_speaker_share, truth=truth), len({turn.speaker for turn in truth}), device
    )


def _of_meeting(file: Path, device: torch.device) -> list[Errors]:
    truth = [Turn(*turn) for turn in read_rttm(file.with_suffix(".rttm"), file.stem)]
    sound, rate = soundfile.read(file)
    return [_of_turns(change(sound, rate, truth), rate, truth, device) for change in CONDITIONS.values()]


def _of_short_turns(seconds: float, device: torch.device) -> Errors:
    """Two of the bundled voices, cut up and dealt in turn, a fifth of a second apart."""
    sound, rate = soundfile.read(tb.data.bundled_path("sentences"))
    length, count = int(seconds * rate), int(5 / seconds)
    pieces = np.stack([sound[int(start * rate) :][: count * length].reshape(count, -1) for start in (0, 12.866)], 1)
    truth = [Turn(at * (seconds + 0.2), at * (seconds + 0.2) + seconds, at % 2) for at in range(2 * count)]
    return _of_turns(np.pad(pieces, [(0, 0), (0, 0), (0, rate // 5)]).ravel(), rate, truth, device)


def _of_digits(name: str, truth: list[float], device: torch.device) -> Errors:
    """One less the F1 of the changes."""

    def error(turns: list[Turn]) -> float:
        found = changes_of(turns)
        return 1 - f1_score(found, truth, 0.5, count_start=False) if truth else float(bool(found))

    sound, rate = soundfile.read(SHARED / "speech" / name)
    return _errors(sound, rate, error, 3 if truth else 1, device)


def _best(others: Sequence[Errors]) -> tuple[int, int]:
    """Where one person does nearly all the talking, a forced number shows little: it counts as one voice at worst.

    A threshold is judged with its neighbours, so that the middle of a good stretch wins, and not its edge.
    """
    told = np.sum([clip.told.clip(max=clip.one_voice) for clip in others], 0)
    untold = np.sum([clip.untold for clip in others], 0).reshape(len(COUNTINGS), -1)
    return int(told.argmin()), int(uniform_filter1d(untold, 5, mode="nearest").argmin())


def left_out(device: torch.device) -> None:
    if not SHARED.is_dir():
        return report("speakers", "skipped: needs ../shared")
    meetings = {file.stem: _of_meeting(file, device) for file in sorted(SHARED.glob("meetings/*.flac"))}
    changes = json.loads((SHARED / "speech/changes.json").read_text())
    every = {name: versions[0] for name, versions in meetings.items()}
    every |= {name: _of_digits(name, truth, device) for name, truth in changes.items()}
    every |= {name: _of_short_turns(float(name.split()[2]), device) for name in SHORT_TURNS}

    def judged(name: str, errors: Errors) -> tuple[float, float]:
        aside = next((group for group in (ONE_MEETING, SHORT_TURNS) if name in group), [name])
        labelling, counting = _best([clip for other, clip in every.items() if other not in aside])
        return errors.told[labelling], errors.untold[counting]

    labelling, counting = _best(list(every.values()))
    best = LABELLINGS[labelling], COUNTINGS[counting // len(THRESHOLDS)], THRESHOLDS[counting % len(THRESHOLDS)]
    report("the best on all", f"{best}; the defaults are {LABELLING, COUNTING, DISTINCT}")
    for name, errors in meetings.items():
        (told, untold), one_voice = judged(name, errors[0]), errors[0].one_voice
        target, met = "without it, one voice + 0.05", untold <= one_voice + 0.05
        if name in CONVERSATIONS:
            target, met = "0.12, 0.20", told <= 0.12 and untold <= 0.2
        shares = (
            "{} {:.2f}, {:.2f}".format(how, *judged(name, each)) for how, each in zip(CONDITIONS, errors, strict=True)
        )
        report(f"{name}: with the number, without it (one voice {one_voice:.2f})", "; ".join(shares), target, bool(met))
    for name in SHORT_TURNS:
        report(f"{name}: with the number, without it", "{:.2f}, {:.2f}".format(*judged(name, every[name])))
    f1 = np.mean([1 - judged(name, every[name])[1] for name, truth in changes.items() if truth])
    is_quiet = not judged("one_voice.flac", every["one_voice.flac"])[1]
    measured = f"F1 {f1:.3f}; {'none' if is_quiet else 'some'} in one voice"
    report("changes within 0.5 s, spoken digits", measured, "0.90; none", bool(f1 >= 0.9) and is_quiet)


def _listen(path: Path, device: torch.device) -> tuple[float, list[float], float]:
    return *timed(partial(tb.find_speaker_changes, path, device=str(device)), 1), peak_megabytes()


def an_hour(device: torch.device) -> None:
    if not SHARED.is_dir():
        return report("an hour of speech", "skipped: needs ../shared")
    truth = json.loads((SHARED / "speech/changes.json").read_text())
    sound = resample_poly(np.concatenate([soundfile.read(SHARED / "speech" / name)[0] for name in truth]), 2, 1)
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(Path(folder, "hour.wav"), np.resize(sound, 3600 * 16_000), 16_000)
        seconds, _, memory = isolated(_listen, Path(folder, "hour.wav"), device)
    report(
        "an hour of speech at 16 kHz",
        f"{3600 / seconds:.0f}x real time, {memory:,.0f} MB",
        "50x, 2 GB",
        seconds <= 72 and memory < 2000,
    )


if __name__ == "__main__":
    main([left_out, an_hour], ["scipy"])
