"""problem=speakers: speaker changes by the sliding window, and where plain BIC goes wrong."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from scipy.stats import binom
from torch import Tensor
from torch.nn.functional import max_pool1d

from torchbayes.changepoint import ChangepointScorer
from torchbayes.changepoint.metrics import unmatched
from torchbayes.core.arrays import as_vector
from torchbayes.core.settings import counted, positive_number
from torchbayes.data.bundled import bundled_path
from torchbayes.data.formats.audio import is_audio, read_audio
from torchbayes.data.source import DataSource
from torchbayes.problems.recording import true_turns, turn_files
from torchbayes.problems.series import one_series
from torchbayes.report.plots.canvas import name_axes, panels
from torchbayes.report.plots.series import recording
from torchbayes.report.result import AnsweredHeading, Grid, Picture, Result
from torchbayes.speech import Cepstra, Turn, cepstra
from torchbayes.speech.features import speech_frames
from torchbayes.speech.turns import changes_of, speaker_turns

# Taken for a table of cepstra, which does not say how it was framed.
TABLE_HOP = 0.01
# A frame is quiet if it is in the quietest tenth of the recording.
QUIET = 0.1
SIGNIFICANT = 0.05


@dataclass(frozen=True)
class VoiceChanges:
    frames: Cepstra
    samples: Tensor  # what to draw
    rate: float
    truth: list[float] | None

    def search(self, scorer: ChangepointScorer, window: int | None) -> list[float]:
        found = scorer.segment(self.frames.values, "window", window=window)
        return [round(self.frames.seconds(frame), 3) for frame in found.changepoints]

    def turns(self, found: list[float]) -> list[Turn]:
        return speaker_turns(speech_frames(self.samples, int(self.rate), self.samples.device), cuts=found)

    def picture(self, name: str, caption: str, found: list[float]) -> Picture:
        figure, (axes,) = panels(height=2.8)
        recording(axes, self.samples, self.rate, found, self.truth or ())
        if self.rate * self.frames.hop == 1:
            name_axes(axes, "seconds", "first coefficient")
        return Picture(name, caption, figure)


def run(
    data: DataSource,
    model: Callable[..., ChangepointScorer],
    coefficients: int,
    window: int | None,
    truth: Sequence[float] | str | None,
    tolerance: float,
    penalties: Sequence[float],
) -> Result:
    tolerance = positive_number("problem.tolerance", tolerance)
    joins = json.loads(bundled_path("hello").with_name("voices.json").read_text())
    known = joins.get(data.bundled) if data.path is None else None
    if truth is not None:
        turns = true_turns(truth, data.file)
        known = changes_of(turns) if turns else as_vector(truth, "problem.truth").tolist()
    first = _listen(data.file, coefficients, known) if is_audio(data.file) else _read_cepstra(data, known)
    second = _listen(bundled_path("sentences"), coefficients, joins["sentences"])
    found = first.search(model(), window)
    wrong = second.search(model(), window)
    tally = _tally(found, first.truth, tolerance)
    second_tally = _tally(wrong, second.truth, tolerance)
    by_penalty = {
        penalty: _tally(second.search(model(penalty=penalty), window), second.truth, tolerance)
        for penalty in as_vector(penalties, "problem.penalties").tolist()
    }
    causes = _causes(second, second_tally["false_alarms"], tolerance)

    answer = f"In {data.file.name} the sliding window finds {counted(len(found), 'change')}"
    if first.truth is not None:
        answer += f", with {tally['hits']} of the {len(first.truth)} true ones within {tolerance:g} s"
    false_alarms = len(second_tally["false_alarms"])
    where = (
        "Test a window for one change. If BIC prefers it, record it and begin a new window there; if not, widen the "
        f"window. {answer}. Those found are at {_times(found)}. In the second recording three voices each read a few "
        f"sentences, and changes are found at {_times(wrong)}. " + _what_goes_wrong(second_tally, causes, tolerance)
    )
    return Result(
        "Speakers: a sliding window over cepstra",
        f"{answer}. In a recording of whole sentences it finds {len(wrong)}, with "
        f"{counted(false_alarms, 'false one')}.",
        {
            "rows_read": len(first.frames.values),
            **tally,
            "second": second_tally | causes | {"by_penalty": by_penalty},
        },
        [
            AnsweredHeading(
                "MIT 2c", "Where do the speakers change, and what goes wrong in the second recording?", where
            ),
            first.picture(
                "first",
                f"{data.file.name}: changes found at {_times(found)}"
                + (f"; true ones at {_times(first.truth)}." if first.truth else "."),
                found,
            ),
            second.picture("second", "The second recording, with the same settings.", wrong),
            Grid(
                "The second recording under other penalties",
                ["penalty", "true changes hit", "false changes"],
                [[penalty, score["hits"], len(score["false_alarms"])] for penalty, score in by_penalty.items()],
            ),
        ],
        [f"Read {len(first.frames.values):,} frames of {first.frames.values.shape[1]} cepstral coefficients."],
        text_files=turn_files(first.turns(found), data.file) if is_audio(data.file) else {},
    )


def _what_goes_wrong(tally: dict[str, Any], causes: dict[str, Any], tolerance: float) -> str:
    false = len(tally["false_alarms"])
    missed = len(tally["true_seconds"]) - tally["hits"]
    sentences = [f"The voice changes at {_times(tally['true_seconds'])}, and the search hits {tally['hits']} of those."]
    if false:
        sentences.append(
            f"It adds {counted(false, 'false one')}. BIC takes the frames for independent draws from one Gaussian for "
            "each speaker, and they are not. Frames overlap and sounds last: each coefficient's correlation with the "
            f"frame before averages {causes['frame_correlation']:.2f}, so the same evidence is counted several times."
        )
        at_pauses, by_chance = causes["false_alarms_at_pauses"], causes["share_of_time_at_pauses"]
        chance = binom.sf(at_pauses - 1, false, by_chance)
        verdict = "Pauses draw them too" if chance < SIGNIFICANT else "Pauses are not shown to be a cause"
        sentences.append(
            f"{verdict}: {at_pauses} of the {false} lie within {tolerance:g} s of a very quiet frame, as "
            f"{by_chance:.0%} of all frames do, and chance gives at least so many with probability {chance:.2f}."
        )
    if missed and not tally["seconds"]:
        sentences.append("It finds nothing at all: with these settings no change gains as much as it costs.")
    elif missed:
        sentences.append(f"It misses {missed}, or places {'it' if missed == 1 else 'them'} over {tolerance:g} s away.")
    elif not false:
        sentences.append("With these settings nothing goes wrong.")
    return " ".join(sentences)


def _listen(file: Path, coefficients: int, truth: list[float] | None) -> VoiceChanges:
    samples, rate = read_audio(file)
    return VoiceChanges(cepstra(samples, rate, coefficients), samples, rate, truth)


def _read_cepstra(data: DataSource, truth: list[float] | None) -> VoiceChanges:
    values = one_series(data).values
    values = values.T if values.shape[1] > len(values) else values  # MATLAB users keep frames in columns
    return VoiceChanges(Cepstra(values, TABLE_HOP, TABLE_HOP), values[:, 0], 1 / TABLE_HOP, truth)


def _tally(found: list[float], truth: list[float] | None, tolerance: float) -> dict[str, Any]:
    if truth is None:
        return {"seconds": found}
    unused = unmatched(found, truth, tolerance)
    return {"seconds": found, "true_seconds": truth, "hits": len(found) - len(unused), "false_alarms": unused}


def _causes(voices: VoiceChanges, false_alarms: list[float], tolerance: float) -> dict[str, Any]:
    centred = voices.frames.values - voices.frames.values.mean(0)
    correlation = torch.cosine_similarity(centred[1:], centred[:-1], dim=0).mean()
    quiet = (centred[:, 0] <= centred[:, 0].quantile(QUIET)).double()
    reach = round(tolerance / voices.frames.hop)
    near_pause = max_pool1d(quiet[None], 2 * reach + 1, 1, reach)[0]
    frames = [round(time / voices.frames.hop) for time in false_alarms]
    return {
        "frame_correlation": float(correlation),
        "false_alarms_at_pauses": int(near_pause[frames].sum()),
        "share_of_time_at_pauses": float(near_pause.mean()),
    }


def _times(seconds: Sequence[float]) -> str:
    return ", ".join(f"{time:.2f} s" for time in seconds) or "no time"
