import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from sklearn.metrics import log_loss

import torchbayes as tb
from tests.checks import assert_close, host
from tests.samples import mixed_rows
from torchbayes.core.sampling import folds_of
from torchbayes.naive_bayes import calibration


def echoes(rows, seed):
    """One measurement, eight times over."""
    draw = np.random.default_rng(seed)
    y = (draw.random(rows) < 0.3).astype(int)
    x = draw.normal(y)
    return x[:, None] + draw.normal(0, 0.01, (rows, 8)), y, scipy.special.expit(x - 0.5 + np.log(3 / 7))


def test_repeated_columns_are_counted_once_and_the_evidence_is_unchanged(device):
    (X, y, _), (new, labels, truth) = echoes(3000, 0), echoes(3000, 1)
    exact, model = (tb.NaiveBayes(calibrate=choice).to(device).fit(X, y) for choice in (False, True))
    assert log_loss(labels, host(exact.predict_proba(new))) > 1.8 * log_loss(labels, truth)
    assert np.abs(host(model.predict_proba(new))[:, 1] - truth).mean() < 0.025
    assert_close(model.log_evidence(), exact.log_evidence())
    assert_close(model.explain(new).sum(1), model(new).diff()[:, 0])


def test_noise_gets_the_classes_shares(device):
    draw = np.random.default_rng(0)
    X, y = draw.normal(size=(800, 60)), draw.random(400) < 0.2
    chances = tb.NaiveBayes(calibrate=True).to(device).fit(X[:400], y).predict_proba(X[400:])[:, 1]
    assert np.abs(host(chances) - y.mean()).mean() < 0.03


def table_for(kind):
    X, y = mixed_rows(120)
    counts = np.random.default_rng(0).poisson(1 + np.eye(3)[y])
    return {
        "gaussian": X[["size"]],
        "categorical": X[["colour", "count"]],
        "bernoulli": X[["flag"]],
        "multinomial": scipy.sparse.csr_array(counts),
        "text": pd.DataFrame({"note": X.colour + " thing n" + X["count"].astype(str)}),
        "auto": X,
    }[kind], y


@pytest.mark.filterwarnings("ignore::torchbayes.ModelWarning")
@pytest.mark.parametrize("kind", ["gaussian", "categorical", "bernoulli", "multinomial", "text", "auto"])
def test_taking_a_fold_out_is_fitting_without_it(kind, device):
    (X, y), weights = table_for(kind), np.arange(120) % 3 + 1.0
    found = host(tb.NaiveBayes(kind).to(device).fit(X, y, weights).predict_left_out(X, y, sample_weight=weights))
    folds, shares = folds_of(y, 5, seed=0), np.log(np.bincount(y, weights) + 1)
    for held in (folds == fold for fold in range(5)):
        rest = tb.NaiveBayes(kind).fit(X[~held], y[~held], weights[~held])
        logits = host(rest(X[held])) - np.log(np.bincount(y[~held], weights[~held]) + 1) + shares
        assert_close(found[held], scipy.special.log_softmax(logits, 1), 1e-7, 1e-9)


def test_batches_give_the_same_sample_and_more_rows_keep_the_calibration(monkeypatch, device):
    monkeypatch.setattr(calibration, "SAMPLE_ROWS", 400)
    X, y, truth = echoes(2000, 0)
    whole = tb.NaiveBayes("gaussian", calibrate=True).to(device).fit(X, y)
    batches = zip(np.array_split(X, 7), np.array_split(y, 7), strict=True)
    assert_close(tb.NaiveBayes("gaussian", calibrate=True).to(device).fit(batches)(X), whole(X), 1e-5)
    few = tb.NaiveBayes("gaussian", calibrate=True).to(device).fit(X[:10], y[:10])
    for model in (few.merge(whole), whole.partial_fit(X[:10], y[:10])):
        assert np.abs(host(model.predict_proba(X))[:, 1] - truth).mean() < 0.05


def test_of_thousands_of_classes_few_rows_are_scored(device):
    y = np.arange(6000) // 2
    X = y + np.random.default_rng(0).normal(size=6000)
    model = tb.NaiveBayes("gaussian", calibrate=True).to(device).fit(X, y)
    assert not model.state_dict()["_calibration.offsets"].any()
    exact = tb.NaiveBayes("gaussian").to(device).fit(X, y)
    assert (model(X[::30]) - exact(X[::30]))[range(200), y[::30]].mean() > 0
