import itertools
import json

import numpy as np
import pytest
import soundfile
import torch
from scipy.signal import resample_poly
from scipy.stats import multivariate_t

import torchbayes as tb
from torchbayes.changepoint import f1_score
from torchbayes.data import bundled_path
from torchbayes.data.formats.audio import read_rttm
from torchbayes.speech import find_speaker_turns
from torchbayes.speech.search import viterbi
from torchbayes.speech.turns import wrong_speaker_share
from torchbayes.speech.voices import VoicePrior, Voices

VOICES, RATE = soundfile.read(bundled_path("sentences"))
ALIKE = pytest.mark.filterwarnings("ignore:.*cannot be told apart")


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


@ALIKE
def test_two_voices_in_short_turns(tmp_path, device):
    voices, pieces, truth = (VOICES[: int(5.654 * RATE)], VOICES[int(12.866 * RATE) :]), [], []
    for turn in range(12):
        first = int(turn // 2 * 0.8 * RATE)
        pieces += [voices[turn % 2][first : first + int(0.8 * RATE)], np.zeros(RATE // 5)]
        truth.append(tb.speech.Turn(turn, turn + 0.8, turn % 2))
    soundfile.write(tmp_path / "a.wav", np.concatenate(pieces), RATE)
    assert wrong_speaker_share(find_speaker_turns(tmp_path / "a.wav", device=device, speakers=2), truth) < 0.1


@ALIKE
@pytest.mark.parametrize("speakers", [1, 2, 3, 9])
def test_the_number_that_is_given_is_the_number_heard(speakers, device):
    turns = find_speaker_turns(bundled_path("hello" if speakers > 3 else "sentences"), device=device, speakers=speakers)
    assert {turn.speaker for turn in turns} == set(range(speakers))


@pytest.mark.parametrize(("speakers", "cause"), [(0, "speakers"), (2.5, "whole"), (21, "20"), (20, "too little")])
def test_a_number_that_cannot_be_is_refused(tmp_path, speakers, cause):
    soundfile.write(tmp_path / "a.wav", VOICES[:RATE], RATE)
    with pytest.raises(tb.InputError, match=cause):
        find_speaker_turns(tmp_path / "a.wav", speakers=speakers)


@ALIKE
@pytest.mark.parametrize(
    ("clip", "most"), [("call", 0.12), ("dev00", 0.12), ("dev01", 0.12), ("trn04", 0.23), ("trn07", 0.23)]
)
def test_real_meetings_with_the_number_given(shared, device, clip, most):
    truth = [tb.speech.Turn(*turn) for turn in read_rttm(shared.path(f"meetings/{clip}.rttm"), clip)]
    speakers = len({turn.speaker for turn in truth})
    found = find_speaker_turns(shared.path(f"meetings/{clip}.flac"), device=device, speakers=speakers)
    assert wrong_speaker_share(found, truth) <= most


@pytest.mark.parametrize(
    ("clip", "voices"), [("call", 2), ("dev00", 2), ("dev01", 2), ("trn03", 1), ("trn05", 1), ("trn06", 1)]
)
def test_real_meetings_without_the_number(shared, device, clip, voices):
    found = find_speaker_turns(shared.path(f"meetings/{clip}.flac"), device=device)
    assert len({turn.speaker for turn in found}) == voices


def test_one_voice_that_is_said_to_be_two_gets_a_warning(tmp_path, device):
    soundfile.write(tmp_path / "a.wav", VOICES[int(5.7 * RATE) : int(12.8 * RATE)], RATE)
    with pytest.warns(tb.ModelWarning, match="two voices cannot be told apart"):
        find_speaker_turns(tmp_path / "a.wav", device=device, speakers=2)


@ALIKE
def test_the_number_does_not_split_someone_who_does_nearly_all_the_talking(shared, device):
    path = shared.path("meetings/trn03.flac")
    truth = [tb.speech.Turn(*turn) for turn in read_rttm(path.with_suffix(".rttm"), "trn03")]
    turns = find_speaker_turns(path, device=device, speakers=2)
    assert wrong_speaker_share(turns, truth=truth) < 0.1 and {turn.speaker for turn in turns} == {0, 1}


@pytest.mark.parametrize(("seconds", "times", "voices"), [(5, 8, 1), (18, 5, 3), (5, 80, 1)])
def test_sound_that_is_repeated_gains_no_voice(tmp_path, device, seconds, times, voices):
    soundfile.write(tmp_path / "a.wav", np.tile(VOICES[: seconds * RATE - 37], times), RATE)
    assert len({turn.speaker for turn in find_speaker_turns(tmp_path / "a.wav", device=device)}) == voices


def test_channels_in_opposite_phase_do_not_cancel(tmp_path, device):
    soundfile.write(tmp_path / "a.wav", np.c_[VOICES, -VOICES], RATE, "FLOAT")
    with pytest.warns(tb.ModelWarning, match="opposite phase"):
        found = tb.find_speaker_changes(tmp_path / "a.wav", device=device)
    assert found == tb.find_speaker_changes(bundled_path("sentences"), device=device)


def test_a_long_recording_is_learnt_from_stretches(tmp_path, device, monkeypatch):
    monkeypatch.setattr("torchbayes.speech.search.STRETCHES", 14)
    soundfile.write(tmp_path / "a.wav", np.tile(VOICES, 8), RATE)
    turns = find_speaker_turns(tmp_path / "a.wav", device=device, speakers=3)
    assert [voice for voice, _ in itertools.groupby(turn.speaker for turn in turns)] == [0, 1, 2] * 8


def test_the_evidence_for_voices_is_the_product_of_their_predictions(device):
    """Each observation is Student's given the earlier ones: those of its voice, or for a shared covariance all."""
    draw, prior = np.random.default_rng(0), VoicePrior(1.0, 5.0, 0.0, mean_strength=2.0)
    x, voices = draw.normal(size=(12, 3)), np.arange(12) % 2

    def in_turn(sharing):
        total, counts, means = 0.0, np.full(2, 2.0), np.zeros((2, 3))
        degrees, scales = np.full(2, 5.0 + 2), np.tile(5.0 * np.eye(3), (2, 1, 1))
        for row, voice in zip(x, voices, strict=True):
            of_voice, widening, step = sharing[voice], 1 + 1 / counts[voice], row - means[voice]
            total += multivariate_t.logpdf(
                step, shape=scales[of_voice] * widening / degrees[of_voice], df=degrees[of_voice]
            )
            scales[of_voice] += np.outer(step, step) / widening
            degrees[of_voice] += 1
            counts[voice] += 1
            means[voice] += step / counts[voice]
        return total + x.size / 2 * np.log(np.pi)  # which the evidence leaves out

    z = np.c_[np.ones(12), x]
    totals = torch.tensor(
        np.array([[z[voices == of_voice].T @ z[voices == of_voice] for of_voice in (0, 1)]]), device=device
    )
    expected = np.logaddexp(in_turn([0, 1]), in_turn([0, 0])) - np.log(2)
    assert float(Voices(totals, prior).log_evidence) == pytest.approx(expected)


def test_viterbi_is_the_best_of_all_paths_and_its_windows_change_nothing(monkeypatch, device):
    draw = np.random.default_rng(0)
    scores, costs = torch.tensor(draw.normal(size=(5, 1500, 3))), torch.tensor(draw.uniform(0, 2, 1500))
    paths = torch.tensor(list(itertools.product(range(3), repeat=7)))
    totals = scores[:, range(7), paths].sum(-1) - (paths.diff() != 0).double() @ costs[1:7]
    assert viterbi(scores[:, :7].to(device), costs[:7].to(device)).tolist() == paths[totals.argmax(1)].tolist()
    in_windows = viterbi(scores.to(device), costs.to(device))
    monkeypatch.setattr("torchbayes.speech.search.WINDOW", 2000)
    assert in_windows.tolist() == viterbi(scores, costs).tolist()
