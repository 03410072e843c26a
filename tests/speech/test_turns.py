import json

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import torchbayes as tb
from torchbayes.changepoint import f1_score
from torchbayes.data import bundled_path
from torchbayes.speech import find_speaker_turns

VOICES, RATE = soundfile.read(bundled_path("sentences"))


def test_three_voices_taking_turns(shared, device):
    scores = []
    for name, truth in json.loads(shared.path("speech/changes.json").read_text()).items():
        found = tb.find_speaker_changes(shared.path(f"speech/{name}"), device=device)
        scores += [f1_score(found, truth, 0.5, count_start=False)] if truth else []
        assert truth or not found
    assert np.mean(scores) >= 0.9


@pytest.mark.parametrize(("suffix", "up", "channels"), [("wav", 6, 2), ("flac", 2, 1), ("ogg", 2, 3), ("mp3", 4, 2)])
def test_format_rate_and_channels_change_nothing(tmp_path, device, suffix, up, channels):
    soundfile.write(tmp_path / f"a.{suffix}", np.tile(resample_poly(VOICES / 4, up, 1)[:, None], channels), RATE * up)
    assert tb.find_speaker_changes(tmp_path / f"a.{suffix}", device=device) == pytest.approx([5.654, 12.866], abs=0.5)


def test_a_voice_that_returns_after_silence_keeps_its_number(tmp_path, device):
    english, italian = VOICES[: int(5.654 * RATE)], VOICES[int(12.866 * RATE) :]
    soundfile.write(tmp_path / "a.wav", np.r_[english, np.zeros(5 * RATE), italian, english], RATE)
    turns = find_speaker_turns(tmp_path / "a.wav", device=device)
    assert [turn.speaker for turn in turns] == [0, 1, 0]
    assert (turns[0].stop, turns[1].start) == pytest.approx((5.654, 10.654), abs=0.5)


@pytest.mark.parametrize("loudness", [0, 0.1])
def test_silence_and_steady_noise_have_no_change(tmp_path, device, loudness):
    soundfile.write(tmp_path / "a.wav", loudness * np.random.default_rng(0).normal(size=5 * RATE), RATE)
    assert tb.find_speaker_changes(tmp_path / "a.wav", device=device) == []
