import itertools

import numpy as np
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, chisquare

from torchbayes.core.sampling import held_out, in_sample, places_in_class, sample_rows, shuffled


@given(st.integers(1, 3_000), st.integers(0, 2**63 - 1))
def test_it_is_a_permutation(total, seed):
    assert sorted(shuffled(np.arange(total), total, seed)) == list(range(total))


def test_every_pair_of_places_is_as_likely_as_any_other():
    pairs = np.array([shuffled(np.arange(2), 6, seed) for seed in range(3_000)]) @ [6, 1]
    assert chisquare(np.bincount(pairs, minlength=36)[~np.eye(6, dtype=bool).ravel()]).pvalue > 0.001


def test_rows_of_any_period_are_held_out_independently():
    held = held_out(np.arange(2**18), np.full(2**18, 2**18), 0.25, 0)
    for lag in (1, 2, 3, 7, 256, 2**16):
        both = (held[lag:] & held[:-lag]).sum()
        assert binomtest(int(both), len(held) - lag, 1 / 16).pvalue > 1e-4, lag


@given(st.lists(st.integers(0, 3), min_size=1, max_size=200), st.floats(0.01, 0.99), st.integers(0, 200))
def test_each_class_gives_its_share_however_the_rows_are_cut(labels, share, cut):
    classes = np.array(labels)
    totals, places = np.bincount(classes, minlength=4), places_in_class(classes)
    assert places.tolist() == [labels[:row].count(label) for row, label in enumerate(labels)]
    whole = held_out(places, totals[classes], share, 1)
    assert np.array_equal(held_out(places[cut:], totals[classes][cut:], share, 1), whole[cut:])
    held = np.bincount(classes[whole], minlength=4)
    assert (np.abs(held - share * totals) < 1).all()
    assert (held < totals.clip(1)).all()


@given(total=st.integers(1, 3_000), most=st.integers(1, 3_000), cut=st.floats(0, 1), seed=st.integers(0, 99))
def test_a_sample_has_different_rows_in_order_however_they_come(total, most, cut, seed):
    rows = sample_rows(total, most, seed).tolist()
    assert rows == sorted(set(rows) & set(range(total)))
    first = int(cut * total)
    whole = in_sample(0, total, total, most, seed)
    assert len(rows) == whole.sum() == min(most, total)
    assert whole[first:].tolist() == in_sample(first, total - first, total, most, seed).tolist()


def test_a_sample_has_its_share_of_every_cycle():
    for total, period in itertools.product((12_000, 2**14, 100_003), (2, 3, 7, 24)):
        counts = (sample_rows(total, 5_000) % period).bincount()
        assert scipy.stats.chisquare(counts).pvalue > 1e-4
