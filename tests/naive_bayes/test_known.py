import math

import pandas as pd
import pytest

import torchbayes as tb
from tests.checks import assert_close
from tests.samples import mixed_rows

X, Y = pd.DataFrame({"size": [1, 1, 2, 1]}), ["a", "a", "b", "b"]
KNOWN = {"classes": ["c", "b", "a"], "levels": {"size": range(1, 4)}}


@pytest.mark.parametrize("structure", ["independent", "tree"])
def test_the_dirichlet_covers_what_no_row_has(structure, device, tmp_path):
    model = tb.NaiveBayes(prior=2, estimate="map", structure=structure).to(device).fit(X, Y, **KNOWN)
    tb.save(model, tmp_path / "m")
    for twin in (model, tb.load(tmp_path / "m")):
        assert_close(twin.log_likelihood([[3]], ["c"]), math.log(1 / 7 * 1 / 3))
        assert_close(twin.log_likelihood([[3], [1]], ["a", "a"]), math.log(3 / 7 * 1 / 5 * 3 / 7 * 3 / 5))
    # One row after another, by the predictive: the labels, and then each class's sizes.
    assert_close(model.log_evidence(), math.log(2 / 6 * 3 / 7 * 2 / 8 * 3 / 9 * (2 / 6 * 3 / 7) * (2 / 6 * 2 / 7)))
    model.estimate = "ml"
    assert model.log_likelihood([[1]], ["c"]) == -math.inf
    assert_close(model.predict_proba([[1]]), [[2 / 3, 1 / 3, 0]])


@pytest.mark.parametrize("settings", [{}, {"calibrate": True}, {"structure": "tree"}, {"estimate": "ml"}])
def test_they_stay_among_other_columns_and_through_more_rows(settings, device):
    rows, y = mixed_rows(1500)
    known = {"classes": range(5), "levels": {"colour": [*rows.colour.unique(), "teal"]}}
    model = tb.NaiveBayes(**settings).to(device).fit(rows[::5], y[::5], **known).partial_fit(rows, y)
    assert (model.classes.tolist(), len(model.levels("colour"))) == ([0, 1, 2, 3, 4], 5)
    assert (model.predict(rows).cpu().numpy() == y).mean() > 0.8


@pytest.mark.parametrize(
    ("known", "cause"),
    [
        ({"classes": ["a", "c"]}, '"b", which `classes` lacks'),
        ({"levels": {"size": ["1", "2"]}}, "which `levels"),
        ({"levels": {"sise": [1]}}, 'Did you mean "size"'),
        ({"levels": [1, 2]}, "must map"),
        ({"classes": "ab"}, "must be a list"),
    ],
)
def test_a_list_that_does_not_fit_the_rows_is_refused(known, cause):
    with pytest.raises(tb.InputError, match=cause):
        tb.NaiveBayes().fit(X, Y, **known)
