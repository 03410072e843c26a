import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter
from scipy.special import logsumexp

import torchbayes as tb
from tests.changepoint.brute_force import hypotheses, steps
from tests.checks import assert_close, assert_same


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_the_run_length_posterior_equals_enumeration(device, covariance):
    X = steps(0, [0, 4, 8], 2)
    scorer = tb.ChangepointScorer(covariance, "evidence", min_size=1)
    every = list(hypotheses(8, 1))
    scores = np.array([float(scorer.score(X, changes)) for changes in every])
    lengths = np.array([8 - max(changes, default=0) for changes in every])
    for options in ({"reference": X}, {"warmup": 8}):
        detector = tb.OnlineDetector(8, covariance, **options).to(device)
        for row in X:
            posterior = detector.update(row)
        assert posterior.lengths.tolist() == list(range(1, 9))
        assert_close(posterior.probabilities, np.bincount(lengths, np.exp(scores - logsumexp(scores)))[1:])


def test_memory_is_bounded_and_changes_are_followed_across_gaps(device):
    stream = 1e9 + steps(1, [0, 300, 450], jump=5)[:, 0]
    stream[[5, 200, 400]] = np.nan
    detector, seen = tb.OnlineDetector(max_runs=16).to(device), []
    with torch.device("meta"):
        for value in stream:
            assert len(detector.update(value).lengths) <= 16
            seen.append(detector.last_change)
    assert (seen[299], seen[303], seen[-1]) == (0, 300, 300)


def test_a_saved_detector_carries_on_and_a_bad_row_changes_nothing(device):
    X = steps(2, [0, 30, 50], 2)
    detector, twin = tb.OnlineDetector().to(device), tb.OnlineDetector().to(device)
    for row in X[:-1]:
        detector.update(row)
    twin.load_state_dict(detector.state_dict())
    for bad, cause in (([1.0], "2 channels"), ([1, np.inf], "row 49.*infinite")):
        with pytest.raises(tb.InputError, match=cause):
            detector.update(bad)
    assert_same(twin.update(X[-1]).probabilities, detector.update(X[-1]).probabilities)


def followed(stream, device="cpu", **settings):
    detector = tb.OnlineDetector(alarm_probability=0.95, **settings).to(device)
    raised = [detector.alarm for value in stream if detector.update(value) and detector.alarm]
    assert raised == detector.alarms
    return detector


def wave(rows, period):
    return np.sin(2 * np.pi * np.arange(rows) / period)


STREAMS = {  # each with a change at row 250 of 330, and its period
    "noise": (lambda draw, after: draw.normal(3 * after), None),
    "ar1": (lambda draw, after: lfilter([1], [1, -0.9], draw.normal(size=330)) + 10 * after, None),
    "cycle": (lambda draw, after: draw.normal(3 * after + 5 * wave(330, 12)), 12),
    "sparse counts": (lambda draw, after: draw.poisson(0.3 + 2 * after), None),
    "seasonal counts": (lambda draw, after: draw.poisson((3 + 2.5 * wave(330, 24)) * (1 + 2 * after)), 24),
    "zero-heavy": (lambda draw, after: (draw.random(330) < 0.3) * draw.lognormal(4 + 3 * after), None),
}


@pytest.mark.parametrize("kind", STREAMS)
def test_a_change_raises_one_alarm_and_nothing_else_does(device, kind):
    stream, period = STREAMS[kind]
    (alarm,) = followed(stream(np.random.default_rng(0), np.arange(330) >= 250), device, period=period).alarms
    assert abs(alarm.row - 250) <= 10  # three amounts, where most rows are 0
    assert 250 < alarm.raised_at < 290
    assert 0.95 <= alarm.probability <= 1


def test_an_alarm_comes_when_the_posterior_reaches_the_stated_probability():
    detector = tb.OnlineDetector(model=tb.changepoint.Gaussian(), alarm_probability=0.8)
    for row, value in enumerate(steps(3, [0, 60, 120], jump=1.5)):
        lengths, probabilities = detector.update(value)
        if (probability := float(probabilities[(lengths >= 3) & (lengths <= row)].sum())) >= 0.8:
            break
        assert not detector.alarms
    assert detector.alarm[1:] == (row, pytest.approx(probability))


@pytest.mark.parametrize("model", [None, "auto", tb.changepoint.Gaussian("shared")])
def test_units_do_not_matter_even_after_a_flat_start(device, model):
    stream, seen = np.r_[np.zeros(30), steps(4, [0, 70, 110], jump=5)[:, 0]], []
    for unit in (1, 1e-6, 1e6):
        detector = tb.OnlineDetector(model=model).to(device)
        seen.append([detector.update(value) and detector.last_change for value in stream * unit])
    assert seen[0] == seen[1] == seen[2]
    assert seen[0][-1] in (99, 100)


@pytest.mark.parametrize("stop", [10, 40, 270])
@pytest.mark.parametrize("kind", ["cycle", "zero-heavy"])
def test_a_file_resumes_the_stream_exactly(tmp_path, kind, stop):
    stream, period = STREAMS[kind]
    stream = stream(np.random.default_rng(1), np.arange(330) >= 250)[: stop + 40]
    detector = followed(stream[:stop], period=period)
    tb.save(detector, tmp_path / "detector")
    resumed = tb.load(tmp_path / "detector")
    for value in stream[stop:]:
        assert_same(resumed.update(value).probabilities, detector.update(value).probabilities)
    assert resumed.alarms == detector.alarms


@pytest.mark.parametrize("stop", [10, 40])
def test_a_state_dict_of_format_1_carries_on(stop):
    X, detector, resumed = steps(5, [0, 45, 60], 2), tb.OnlineDetector(), tb.OnlineDetector()
    for row in X[:stop]:
        detector.update(row)
    old = {name: detector.state_dict()[name] for name in ("_reference", "_held", "_runs", "_log_posterior")}
    old["_extra_state"] = torch.tensor(list(b'{"rows": %d}' % stop), dtype=torch.uint8)
    resumed.load_state_dict(old | ({"_held": old["_held"].new_empty(0)} if stop > 20 else {}))
    for row in X[stop:]:
        assert_same(resumed.update(row).probabilities, detector.update(row).probabilities)


def test_a_reference_gives_the_season_and_the_names():
    draw = np.random.default_rng(6)
    stream = draw.normal(5 * wave(130, 7) + 4 * (np.arange(130) >= 110))
    assert [alarm.row for alarm in followed(stream[100:], reference=stream[:100], period=7).alarms] == [10]
    visits = np.repeat([50.0, 50, 200, 200], 30)
    table = pd.DataFrame({"sales": draw.poisson(visits * np.repeat([0.1, 0.1, 0.1, 0.2], 30)), "visits": visits})
    detector = followed(table[30:].to_numpy(), reference=table[:30], model=tb.changepoint.Poisson("visits"))
    assert [alarm.row for alarm in detector.alarms] == [60]
    with pytest.raises(tb.InputError, match='row 90, column "sales": -1 is no count'):
        detector.update([-1, 5])
    assert detector.rows == 90


def test_a_row_that_does_not_suit_the_model_is_refused_during_warm_up_too():
    detector = tb.OnlineDetector(model=tb.changepoint.Poisson(), warmup=4)
    with pytest.raises(tb.InputError, match=r"row 0, column 0: 0\.5 is no count"):
        detector.update(0.5)
    assert [len(detector.update(count).lengths) for count in (1, 0, 2, 1, 3)] == [1, 1, 1, 4, 5]


def test_the_automatic_model_follows_a_stream_that_stops_being_counts():
    draw = np.random.default_rng(7)
    assert [alarm.row for alarm in followed(np.r_[draw.poisson(3, 60), draw.normal(-9, 1, 20)]).alarms] == [60]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: tb.OnlineDetector().alarms, "alarm_probability=0.95"),
        (lambda: tb.OnlineDetector(period=1), "at least 2 rows"),
        (lambda: tb.OnlineDetector(period=7, model=tb.changepoint.Bernoulli()), "takes no period"),
        (lambda: tb.OnlineDetector(period=7, reference=np.arange(10.0)), "needs 3 turns"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(tb.InputError, match=cause):
        call()


@pytest.mark.parametrize("death", [0, 100])
def test_the_other_channels_raise_alarms_while_one_is_dead_and_it_does_again_later(device, death, tmp_path):
    X = np.random.default_rng(0).normal(size=(420, 3))
    X[200:, 0] += 6
    X[death:260, 1] = np.nan
    X[360:, 1] += 6
    detector = tb.OnlineDetector(alarm_probability=0.95).to(device)
    with pytest.warns(tb.ModelWarning) as told:
        for number, row in enumerate(X):
            detector.update(row)
            if number in (death + 10, 230):
                tb.save(detector, tmp_path / "detector.safetensors")
                detector = tb.load(tmp_path / "detector.safetensors").to(device)
    assert [str(note.message).split(",")[0] for note in told] == [f"From row {death} on", "From row 260 on"]
    assert_close([alarm.row for alarm in detector.alarms], [200, 360], atol=2)


def test_a_channel_that_sticks_blinds_no_other(device):
    X = np.random.default_rng(0).normal(5, size=(300, 3))
    X[100:, 1] = 0
    X[200:, 0] += 6
    detector = tb.OnlineDetector(alarm_probability=0.95).to(device)
    for row in X:
        detector.update(row)
    assert_close([alarm.row for alarm in detector.alarms], [100, 200], atol=1)


def test_a_model_that_needs_a_dead_channel_says_that_it_is_blind():
    detector = tb.OnlineDetector(model=tb.changepoint.Poisson(exposure=1), warmup=5)
    with pytest.warns(tb.ModelWarning, match="no alarm can come") as told:
        for row in range(30):
            detector.update([row % 3, 10.0 if row < 10 else np.nan])
    assert len(told) == 1
