"""Two processes on loopback give the model of one."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torchbayes as tb
from tests.checks import assert_close
from tests.ranks_program import FRAME, JOBS, SERIES, Y
from tests.samples import MODELS

pytestmark = [pytest.mark.filterwarnings("ignore:Boosting stopped"), pytest.mark.xdist_group("ranks")]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """What each rank got. Rank 1 dies in the last fit."""
    folder = tmp_path_factory.mktemp("ranks")
    settings = {"cwd": Path(__file__).parents[1], "env": os.environ | {"OMP_NUM_THREADS": "1"}}
    program = [sys.executable, "-m", "tests.ranks_program"]
    processes = [subprocess.Popen([*program, rank, "2", folder], **settings) for rank in "01"]
    try:
        assert [process.wait(900) for process in processes] == [0, 9]
    finally:
        for process in processes:
            process.kill()
    return [pickle.loads((folder / rank).read_bytes()) for rank in "01"]


def described(state):
    return json.loads(state.numpy().tobytes(), parse_float=lambda text: float(f"{float(text):.9g}"))


def assert_same_model(shared, alone):
    if isinstance(alone, tb.BasisRegression):
        assert_close(shared.weights, alone.weights, rtol=0, atol=1e-10)
        assert_close(shared.log_evidence(), alone.log_evidence(), rtol=1e-12)
        return
    theirs = shared.state_dict()
    for name, tensor in alone.state_dict().items():
        if name.endswith("_extra_state"):  # whose fractions are sums, which ranks add in another order
            assert described(theirs[name]) == described(tensor), name
        elif name.endswith("counts"):
            assert torch.equal(theirs[name], tensor), name
        else:
            assert_close(theirs[name], tensor, rtol=1e-12, atol=1e-10)


@pytest.mark.parametrize("name", JOBS)
def test_two_ranks_give_the_model_of_one_process(ranks, name):
    build, X, y, weights = JOBS[name]
    assert_same_model(ranks[0][name], build().fit(X, y, weights))
    assert torch.equal(ranks[0][name](X), ranks[1][name](X))


@pytest.mark.parametrize("name", MODELS)
def test_a_rank_may_have_no_rows(ranks, name):
    assert_same_model(ranks[0][f"{name}, idle"], MODELS[name]().fit(FRAME, Y))


@pytest.mark.parametrize("name", MODELS)
def test_bad_input_on_one_rank_is_raised_on_both(ranks, name):
    assert ranks[0][f"{name}, bad"] == ranks[1][f"{name}, bad"]
    assert 'Rank 1: x, column "size", row 0'.lower() in ranks[0][f"{name}, bad"].lower()


def test_a_batch_of_series_is_shared_out(ranks):
    alone = [found.changepoints for found in tb.ChangepointScorer().segment(SERIES)]
    assert ranks[0]["series"] == ranks[1]["series"] == alone
    assert [found[0] for found in alone] == pytest.approx([31, 61, 91, 121, 151], abs=1)


def test_what_cannot_be_shared_is_refused(ranks):
    assert "parameters of its basis" in ranks[0]["unlike"]
    assert "Only StumpLearner" in ranks[0]["rbf learner"]


def test_the_death_of_a_rank_is_an_error_that_leaves_the_model_as_it_was(ranks):
    assert "Rank 0 lost touch" in ranks[0]["death"]
    assert ranks[0]["naive_bayes"].class_counts.sum() == len(Y)
