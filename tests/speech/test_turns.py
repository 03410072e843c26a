import itertools
import json

import numpy as np
import pytest
import soundfile
import torch
from scipy.signal import resample_poly

import torchbayes as tb
from torchbayes.changepoint import f1_score
from torchbayes.data import bundled_path
from torchbayes.data.formats.rttm import read_rttm
from torchbayes.speech import find_speaker_turns
from torchbayes.speech.scoring import wrong_speaker_share
from torchbayes.speech.viterbi import viterbi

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


def test_a_long_pause_ends_a_turn_and_is_no_change_of_speaker(tmp_path, device):
    english = VOICES[: int(5.654 * RATE)]
    soundfile.write(tmp_path / "a.wav", np.r_[english, np.zeros(2 * RATE), english], RATE)
    first, second = find_speaker_turns(tmp_path / "a.wav", device=device)
    assert (first.stop, second.start, second.speaker) == pytest.approx((5.654, 7.654, 0), abs=0.4)
    assert tb.find_speaker_changes(tmp_path / "a.wav", device=device) == []


def test_two_voices_in_short_turns(tmp_path, device):
    voices, pieces, truth = (VOICES[: int(5.654 * RATE)], VOICES[int(12.866 * RATE) :]), [], []
    for turn in range(12):
        first = int(turn // 2 * 0.8 * RATE)
        pieces += [voices[turn % 2][first : first + int(0.8 * RATE)], np.zeros(RATE // 5)]
        truth.append(tb.speech.Turn(turn, turn + 0.8, turn % 2))
    soundfile.write(tmp_path / "a.wav", np.concatenate(pieces), RATE)
    assert wrong_speaker_share(find_speaker_turns(tmp_path / "a.wav", device=device, speakers=2), truth) < 0.1


@pytest.mark.parametrize("speakers", [1, 2, 3, 9])
def test_the_number_that_is_given_is_the_number_heard(speakers, device):
    turns = find_speaker_turns(bundled_path("hello" if speakers > 3 else "sentences"), device=device, speakers=speakers)
    assert {turn.speaker for turn in turns} == set(range(speakers))


@pytest.mark.parametrize(("speakers", "cause"), [(0, "speakers"), (2.5, "whole"), (21, "20"), (20, "too little")])
def test_a_number_that_cannot_be_is_refused(tmp_path, speakers, cause):
    soundfile.write(tmp_path / "a.wav", VOICES[:RATE], RATE)
    with pytest.raises(tb.InputError, match=cause):
        find_speaker_turns(tmp_path / "a.wav", speakers=speakers)


@pytest.mark.parametrize(("clip", "most"), [("dev00", 0.15), ("dev01", 0.15), ("trn04", 0.23), ("trn07", 0.23)])
def test_real_meetings_with_the_number_given(shared, device, clip, most):
    truth = [tb.speech.Turn(*turn) for turn in read_rttm(shared.path(f"meetings/{clip}.rttm"), clip)]
    speakers = len({turn.speaker for turn in truth})
    found = find_speaker_turns(shared.path(f"meetings/{clip}.flac"), device=device, speakers=speakers)
    assert wrong_speaker_share(found, truth) <= most


def test_viterbi_is_the_best_of_all_paths_and_its_windows_change_nothing(monkeypatch, device):
    draw = np.random.default_rng(0)
    scores, costs = torch.tensor(draw.normal(size=(5, 1500, 3))), torch.tensor(draw.uniform(0, 2, 1500))
    paths = torch.tensor(list(itertools.product(range(3), repeat=7)))
    totals = scores[:, range(7), paths].sum(-1) - (paths.diff() != 0).double() @ costs[1:7]
    assert viterbi(scores[:, :7].to(device), costs[:7].to(device)).tolist() == paths[totals.argmax(1)].tolist()
    in_windows = viterbi(scores.to(device), costs.to(device))
    monkeypatch.setattr("torchbayes.speech.viterbi.WINDOW", 2000)
    assert in_windows.tolist() == viterbi(scores, costs).tolist()
