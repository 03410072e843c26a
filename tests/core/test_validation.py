"""Which rows are held out, the parts of dates, and the finding of repeats."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.checks import assert_close
from torchbayes.core.conversion import as_table
from torchbayes.core.repeats import find_repeats
from torchbayes.core.validation import LaterRows, WholeGroups
from torchbayes.core.zones import PARTS, clock_changes, shifted

labels = st.lists(st.integers(0, 12), min_size=4, max_size=60).filter(lambda drawn: len(set(drawn)) > 1).map(np.array)


@given(groups=labels, seed=st.integers(0, 9))
def test_no_group_is_on_both_sides(groups, seed):
    validation, strata = WholeGroups(groups), np.arange(len(groups)) % 2
    is_test = validation.test_rows(strata, 0.25, seed)
    assert is_test.any()
    assert set(groups[is_test]).isdisjoint(groups[~is_test])
    assert not is_test.all()
    folds = validation.folds(strata, 5, seed)
    for fold, trained in enumerate(folds.trained.numpy()):
        assert set(groups[folds.held.numpy() == fold]) == set(groups) - set(groups[trained]) != set()


@given(times=labels)
def test_later_rows_are_judged_only_from_earlier_ones(times):
    validation = LaterRows(times * 1.0)
    folds = validation.folds(0 * times, 5, 0)
    for fold, trained in enumerate(folds.trained.numpy()):
        held = folds.held.numpy() == fold
        assert times[trained].max() < times[held].min()
        assert_close(validation.horizons()[held], times[held] - times[trained].max())
    assert folds.held[times.argmax()] >= 0


@given(
    hours=st.lists(st.integers(-170_000, 1_100_000), min_size=1),
    zone=st.sampled_from(["Europe/Berlin", "Asia/Kolkata"]),
)
def test_the_parts_of_local_times_are_those_of_pandas(hours, zone):
    local = pd.to_datetime(hours, unit="h", utc=True).tz_convert(zone)
    days = shifted(torch.tensor(hours, dtype=torch.float64) / 24, *clock_changes(zone))
    in_a_leap_year = local.day_of_year + (~local.is_leap_year & (local.month > 2))
    expected = [local.hour + local.minute / 60, local.day_of_week, local.day, in_a_leap_year]
    assert [part.of(days).tolist() for part in PARTS.values()] == [values.tolist() for values in expected]


def found(X, y):
    table = as_table(X)
    return find_repeats(table, range(table.width), as_table(y, "y").column(0))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["copies", "near copies", "a fingerprint", "a coarse fingerprint"])
def test_subjects_are_found_as_they_were_made(kind, seed):
    draw = np.random.default_rng(seed)
    subject = draw.permutation(np.arange(100).repeat(5))
    of_subject, noise = draw.normal(size=(100, 4))[subject], draw.normal(size=(500, 4))
    X = {
        "copies": of_subject,
        "near copies": of_subject + 0.02 * noise,
        "a fingerprint": np.c_[of_subject[:, 0].round(3), of_subject[:, 1] > 0, noise],
        "a coarse fingerprint": np.c_[(12 * of_subject[:, :3]).round(), noise],
    }[kind]
    groups = found(X, draw.normal(size=100)[subject] + 0.3 * draw.normal(size=500)).groups
    assert pd.Series(groups).groupby(subject).nunique().mean() < 1.03
    assert len(set(groups)) >= 90  # to join two subjects by chance is safe


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["discrete", "rounded", "converted", "clustered", "a series", "coded levels"])
def test_what_repeats_by_nature_is_no_group(kind, seed):
    draw = np.random.default_rng(seed)
    noise = draw.normal(size=(1000, 3))
    X = {
        "discrete": draw.integers(4, size=(1000, 4)),
        "rounded": (4 * noise).round(),
        "converted": np.c_[(10 * noise[:, 0]).round() * 2.54, (10 * noise[:, 0]).round(), noise[:, 1]],
        "clustered": 0.05 * noise + draw.normal(size=(4, 3))[draw.integers(4, size=1000)],
        "a series": noise.cumsum(0),
        "coded levels": np.c_[draw.integers(50, size=1000), noise],
    }[kind]
    signal = draw.normal(size=50)[X[:, 0].astype(int)] if kind == "coded levels" else X[:, 0] / X[:, 0].std()
    assert found(X, signal + 0.3 * draw.normal(size=1000)) is None
