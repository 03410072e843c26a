import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import torchbayes as tb
from tests.checks import assert_close, host
from torchbayes.core.conversion import as_table
from torchbayes.core.validation import IndependentRows
from torchbayes.ensemble.scores import ColumnScore, ridge_weights

FILLER = [a + b + "o" for a in "bcdfg" for b in "aeiu"]


@given(seed=st.integers(0, 999), ridge=st.sampled_from([0.3, 3.0, 100.0]))
def test_the_weights_are_a_ridge_regressions(seed, ridge):
    draw = np.random.default_rng(seed)
    design = draw.random((40, 15)) * (draw.random((40, 15)) < 0.2)
    counts, y = draw.uniform(0.5, 3, 40), draw.normal(size=(40, 2))
    found = ridge_weights(scipy.sparse.csr_array(design), counts, counts[:, None] * y, np.full(2, ridge))
    assert_close(found, Ridge(ridge, fit_intercept=False).fit(design, y, counts).coef_.T, atol=0.01)


@pytest.mark.parametrize("is_text", [False, True])
def test_a_rows_own_target_does_not_reach_its_score(is_text):
    draw = np.random.default_rng(0)
    labels = [" ".join(map("".join, draw.choice(FILLER, (5, 2)))) for _ in range(300)]
    cells, y = as_table(pd.DataFrame({"job": draw.choice(labels, 300)})).coded(0), draw.normal(size=(300, 1))
    score, folds = ColumnScore(), IndependentRows().folds(np.zeros(300, np.int64), 5, 0)
    held = score.learn(cells, is_text, y, np.ones(300), folds, 0)
    assert np.corrcoef(host(held)[:, 0], y[:, 0])[0, 1] < 0.1
    assert np.corrcoef(host(score(cells))[:, 0], y[:, 0])[0, 1] > 0.5


def adverts(rows, seed):
    draw = np.random.default_rng(seed)
    is_senior, years = draw.random(rows) < 0.3, draw.normal(size=rows)
    texts = [" ".join([*draw.choice(FILLER, 8), "senior" if each else "junior"]) for each in is_senior]
    return pd.DataFrame({"advert": texts, "years": years, "pay": 3 * is_senior + years + draw.normal(0, 0.5, rows)})


def test_free_text_predicts_a_number_and_the_report_names_its_words(command, tmp_path):
    adverts(600, 0).to_csv("adverts.csv", index=False)
    results = command.results("problem=fit", "data.path=adverts.csv")
    assert results["test_rmse"] < 0.7  # 1.46 without the text
    assert results["strongest_words"] == {"advert": {"lower": ["junior"], "higher": ["senior"]}}
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "senior" in page and "junior" in page


def test_a_category_of_many_levels_is_learnt_and_a_new_level_is_ordinary(device):
    draw = np.random.default_rng(0)
    effects, codes = draw.normal(size=400), draw.integers(400, size=5000)
    X, y = pd.DataFrame({"shop": [f"s{code}" for code in codes]}), effects[codes] + draw.normal(0, 0.5, 5000)
    model = tb.Ensemble().to(device).fit(X, y)
    assert np.std(host(model(X)) - effects[codes]) < 0.2  # a level's own mean is 0.14 off
    assert abs(float(model({"shop": "new"}))) < 0.2
