"""Trees with rounds="auto"."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special
import torch
from sklearn.metrics import log_loss

import torchbayes as tb
from tests.checks import assert_close, host
from torchbayes.boosting.objectives import objective_for
from torchbayes.boosting.rounds import EarlyStopping, LeastGain
from torchbayes.core.ranks import ALONE


def trees(loss, device):
    return tb.Booster(tb.TreeLearner(), loss, "auto").to(device)


@pytest.mark.usefixtures("either_path")
def test_many_classes_share_their_trees_and_come_near_the_truth(device):
    draw = np.random.default_rng(0)
    X = draw.normal(size=(3000, 2))
    logits = 2 * X @ draw.normal(size=(2, 5))
    y = (logits + draw.gumbel(size=logits.shape)).argmax(1)
    shared = trees("logistic", device).fit(X[:600], y[:600])
    assert len(shared._forest.columns) <= len(shared.alphas)
    best = log_loss(y[600:], scipy.special.softmax(logits[600:], axis=1))
    assert log_loss(y[600:], host(shared.predict_proba(X[600:]))) < 1.15 * best


def test_the_packed_trees_are_the_members_that_it_shows_and_can_be_continued(device):
    draw = np.random.default_rng(0)
    X = draw.normal(size=(500, 3))
    y = X[:, 0] * X[:, 1] + draw.normal(0, 0.3, 500)
    model = trees("squared", device).fit(X, y)
    before, rounds = model(X), len(model.alphas)
    moves = model.alphas @ model.learner.votes(torch.tensor(X, device=device), model.thetas)
    assert_close(before - moves, (before - moves).mean().expand(500), atol=1e-9)
    model.continue_fit(X, y, 5)
    assert len(model.alphas) == rounds + 5
    assert 0 < float((model(X) - before).abs().mean()) < 0.05


@pytest.mark.parametrize(("right", "stops"), [(203, True), (240, False)])
def test_rounds_stop_when_their_gain_is_within_its_noise(right, stops):
    """Each round moves so many of 400 rows towards their targets, and the others away. The loss starts at 0.5."""
    y = torch.ones(400, dtype=torch.float64)
    held = SimpleNamespace(rows=SimpleNamespace(X=y, targets=y, counts=None), scores=0 * y[None])
    held.advance = lambda *_: setattr(held, "scores", held.scores + y.where(torch.arange(400) < right, -y) / 500)
    stopping = EarlyStopping(held, objective_for("squared", 0, 1.0, softmax=False), 10, LeastGain(0, 0.5), ALONE)
    assert [stopping.stalled([], []) for _ in range(10)] == [False] * 9 + [stops]
