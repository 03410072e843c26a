"""problem=segment on a recording: its speaker turns, and how they compare with true ones."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchbayes.changepoint import Segmentation
from torchbayes.core.settings import counted
from torchbayes.data.formats.audio import read_audio, read_rttm
from torchbayes.report.plots.canvas import panels
from torchbayes.report.plots.series import recording, speaker_bands
from torchbayes.report.result import Grid, Picture, Result, listed
from torchbayes.speech import Turn, cepstra
from torchbayes.speech.features import speech_frames
from torchbayes.speech.turns import audacity_labels, changes_of, diarisation_error, rttm, speaker_turns

MOST_NAMED = 6
COLUMNS = ["start_seconds", "stop_seconds", "speaker"]
ERRORS = {
    "missed": "speech that was missed, such as a second voice at once",
    "false_alarm": "silence or noise that was taken for speech",
    "confusion": "speech given to the wrong speaker",
    "total": "in all",
}


def true_turns(truth: object, recording: Path) -> list[Turn] | None:
    """The turns in the RTTM file that `problem.truth` names, or None if it names none."""
    return [Turn(*turn) for turn in read_rttm(truth, recording.stem)] if isinstance(truth, str) else None


def turn_files(turns: Sequence[Turn], recording: Path) -> dict[str, str]:
    return {"turns.rttm": rttm(turns, recording.stem), "labels.txt": audacity_labels(turns)}


def segment_recording(
    file: Path,
    device: torch.device,
    speakers: int | None,
    scorer: Callable[[Tensor], Segmentation] | None,
    marked: Sequence[float] = (),
    truth: list[Turn] | None = None,
) -> Result:
    """A `scorer` cuts all frames, silent or not, and the speakers then change only there."""
    samples, rate = read_audio(file)
    frames = speech_frames(samples, rate, device)
    duration = len(samples) / rate
    if scorer is None:
        turns = speaker_turns(frames, speakers)
        seconds = changes_of(turns)
        segments = pd.DataFrame(turns, columns=COLUMNS)
    else:
        plain = cepstra(samples.to(device), rate)
        seconds = [round(plain.seconds(frame), 3) for frame in scorer(plain.values).changepoints]
        turns = speaker_turns(frames, speakers, seconds)
        frames = plain
        segments = pd.DataFrame({COLUMNS[0]: [0, *seconds], COLUMNS[1]: [*seconds, duration]})
    heard = len({turn.speaker for turn in turns})
    figure, (axes,) = panels()
    recording(axes, samples, rate, seconds, marked)
    speaker_bands(axes, turns)
    caption = "The recording, with a line at each change."
    if truth:
        speaker_bands(axes, truth, are_true=True)
        caption += " The true turns are along the bottom, where the colours need not match."
    result = Result(
        f"Changes in {file.name}",
        f"Heard {counted(heard, 'speaker')}. {_found(seconds)}" if turns or seconds else "Heard no speech.",
        {
            "rows_read": len(frames.values),
            "changepoints": np.round((np.array(seconds) - frames.seconds(0)) / frames.hop).astype(int),
            "seconds": seconds,
            "speakers": heard,
        },
        [Picture("segments", caption, figure), listed("Segments", segments)],
        [f"Read {duration:,.1f} s of sound at {rate:,} Hz."],
        {"segments.csv": segments},
        turn_files(turns, file),
    )
    if speakers is None and turns:
        result.notes.append("The number of speakers is a guess. If you know it, set problem.speakers.")
    if truth is not None:
        _compare(result, turns, truth, duration)
    return result


def _compare(result: Result, turns: list[Turn], truth: list[Turn], duration: float) -> None:
    errors = result.numbers["diarisation_error"] = diarisation_error(turns, truth)
    result.answer += (
        f" The diarisation error is {errors['total']:.1%}, with {errors['confusion']:.1%} to the wrong speaker."
    )
    rows = [[words, f"{errors[name]:.1%}"] for name, words in ERRORS.items()]
    result.body.insert(1, Grid("The diarisation error, as a share of the true speech", ["error", "share"], rows))
    if (last := max(turn.stop for turn in truth)) > duration + 1:
        result.warnings.append(f"The true turns run to {last:,.1f} s, past the recording's end; that is missed.")


def _found(seconds: list[float]) -> str:
    if not seconds:
        return "Found no change."
    more = f" and {len(seconds) - MOST_NAMED:,} more" if len(seconds) > MOST_NAMED else ""
    return f"Found {counted(len(seconds), 'change')}, at {', '.join(f'{s:.2f} s' for s in seconds[:MOST_NAMED])}{more}."
