"""What each rank of tests/test_ranks.py runs: `python -m tests.ranks_program RANK RANKS FOLDER`."""

import os
import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from torch import distributed, nn

import torchbayes as tb
from tests.samples import MODELS, mixed_rows

FRAME, Y = mixed_rows(3_000)
random = np.random.default_rng(0)
WIDE = random.normal(size=(30_000, 20))  # more rows than the thresholds are read from, and lazy columns
WIDE[random.random(WIDE.shape) < 0.01] = np.nan
WIDE_Y = np.nansum(WIDE[:, :5] ** 2, 1) + random.normal(size=len(WIDE)) > 4.5
LONG = np.tile(WIDE[:, :2], (2, 1))[:31_000], np.tile(WIDE_Y, 2)[:31_000]
SERIES = random.normal(size=(5, 200, 1)) + 4 * (np.arange(200) > 30 * np.arange(1, 6)[:, None])[..., None]
WORDS = np.array([f"the {a} and the {b}" for a, b in random.choice(list("abcdefghijklmnopqrstuvwxyz"), (500, 2))])


def squared_hinge(margin):
    return (1 - margin).relu() ** 2


JOBS = {name: (build, FRAME, Y, None) for name, build in MODELS.items()} | {
    "weighted": (tb.NaiveBayes, FRAME, Y, np.arange(3_000) % 3),
    "text": (tb.NaiveBayes, WORDS, Y[::6], None),
    "rbf": (lambda: tb.BasisRegression(tb.RBFBasis(12), alpha=0.1), FRAME, FRAME["size"] ** 2 + Y, None),
    "wide": (lambda: tb.Booster(rounds=25), WIDE, WIDE_Y, None),
    "adaboost": (lambda: tb.Booster(tb.StumpLearner(None, True), "exponential", 15), FRAME, Y > 0, None),
    "patient": (lambda: tb.Booster(rounds=60, patience=3, class_weight="balanced"), FRAME, Y > 1, None),
    "own loss": (lambda: tb.Booster(loss=squared_hinge, rounds=5), FRAME, Y > 0, None),
    "ard": (lambda: tb.BasisRegression(alpha="ard"), FRAME, Y, None),
    "sampled": (lambda: tb.BasisRegression(tb.AdditiveBasis(), likelihood="auto"), WIDE[:, :2], WIDE_Y, None),
    "one part": (lambda: tb.Booster(tb.TreeLearner(2), rounds="auto", shrinkage=0.7, patience=2), *LONG, None),
    "folded stumps": (lambda: tb.Booster(loss="huber", rounds="auto", patience=2), FRAME, Y, np.arange(3_000) % 3),
    "separable": (lambda: tb.Booster(tb.StumpLearner(None), rounds=1), FRAME, FRAME["size"] > 0, None),
}


def error_of(work):
    try:
        work()
    except (tb.InputError, RuntimeError) as error:
        return f"{type(error).__name__}: {error}"


def main(rank, ranks, folder):
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=ranks)
    world, results = distributed.group.WORLD, {}
    for name, (build, *rows) in JOBS.items():
        portion = slice(None, len(rows[0]) // 3) if rank == 0 else slice(len(rows[0]) // 3, None)
        X, y, weights = (part if part is None else part[portion] for part in rows)
        results[name] = build().fit(X, y, weights, group=world)
    for name, build in MODELS.items():
        results[f"{name}, idle"] = build().fit([(FRAME, Y)] * rank, group=world)
        spoiled = FRAME.assign(size=np.inf) if rank else FRAME
        results[f"{name}, bad"] = error_of(lambda: results[name].fit(spoiled, Y, group=world))  # noqa: B023
    results["series"] = [found.changepoints for found in tb.ChangepointScorer().segment(SERIES, group=world)]
    torch.manual_seed(rank)
    results["unlike"] = error_of(lambda: tb.BasisRegression(nn.Linear(20, 2)).fit(WIDE, WIDE_Y, group=world))
    results["rbf learner"] = error_of(lambda: tb.Booster(tb.RBFLearner()).fit(FRAME, Y, group=world))

    def dying():
        yield FRAME, Y
        if rank == 1:
            (folder / "1").write_bytes(pickle.dumps(results))
            os._exit(9)

    results["death"] = error_of(lambda: results["naive_bayes"].fit(dying(), group=world))
    (folder / "0").write_bytes(pickle.dumps(results))
    os._exit(0)  # the broken group's threads could abort an ordinary exit


if __name__ == "__main__":
    from tests.ranks_program import main  # so that a pickled loss names this module, not __main__

    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
