"""What users may have pickled, and what each answers. It runs on every release.

With a release on the path, `python tests/storage/pickled.py FILE` writes that release's pickles and answers.
"""

import lzma
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

import torchbayes as tb
from torchbayes import sklearn

# Arithmetic and not a generator, whose stream NumPy may change.
NOISE = (np.arange(360.0) ** 2 * 0.6180339887 % 1 - 0.5).reshape(3, 120)
Y = np.arange(60) % 3
NUMBERS = pd.DataFrame({"a": Y + 4 * NOISE[0, :60], "b": NOISE[1, :60]})
X = NUMBERS.assign(size=np.array(list("SML"))[(Y + (NOISE[2, :60] > 0.2)) % 3], flag=NOISE[1, 60:] > 0)
AMOUNTS = NUMBERS.a + NOISE[2, 60:] + 4
SERIES = NOISE[:2].T + (np.arange(120) >= 50)[:, None] + np.arange(120)[:, None] * [0, 0.004]
GAPPED = np.where(np.arange(120)[:, None] % 17 == 3, np.nan, SERIES)


def detector(rows, **settings):
    made = tb.OnlineDetector(**settings)
    for row in SERIES[:rows]:
        made.update(row)
    return made


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 3), nn.Tanh()).double()


def objects():
    """Makers by name."""
    words = X.assign(note=X["size"] + " is the size of it")
    kinds = {"note": "text", "a": "binned", "b": "gaussian", "flag": "bernoulli"}
    made = {
        "naive_bayes": lambda: tb.NaiveBayes(kinds, "evidence").fit(words, Y),
        "naive_bayes_tree": lambda: tb.NaiveBayes(structure="tree").fit(X.assign(note=X.flag.astype(str) + "!"), Y),
        "naive_bayes_counts": lambda: tb.NaiveBayes("multinomial").fit(NUMBERS.abs().round(), Y),
        "stumps": lambda: tb.Booster(rounds=4, class_weight={1: 2.0}).fit(X, Y),
        "rbfs": lambda: tb.Booster(tb.RBFLearner(), "exponential", 4, shrinkage=0.5).fit(X, Y),
        "svm": lambda: tb.Booster(tb.LinearSVMLearner(), rounds=1).fit(NUMBERS, NUMBERS.a > 1),
        "varying": lambda: tb.BasisRegression(tb.RBFBasis(5), noise_variance="varying").fit(X, AMOUNTS),
        "relevance": lambda: tb.BasisRegression(tb.PolynomialBasis(2), "ard").fit(X, AMOUNTS),
        "least_squares": lambda: tb.BasisRegression(alpha=0).fit(X, AMOUNTS),
        "own_basis": lambda: tb.BasisRegression(network()).fit(NUMBERS, AMOUNTS),
        "unfitted": lambda: [tb.NaiveBayes(prior=2), tb.Booster(rounds=3), tb.BasisRegression(tb.RBFBasis(4), 0.5)],
        "scorer": lambda: tb.ChangepointScorer("diagonal", "evidence", 2.0, 3),
        "detector": lambda: detector(40),
        "detector_warming_up": lambda: detector(5, covariance="diagonal"),
        "detector_with_reference": lambda: detector(9, reference=SERIES[:30]),
        "run_lengths": lambda: detector(40).run_lengths,
        "found": lambda: tb.find_changepoints(GAPPED),
        "cepstra": lambda: tb.speech.cepstra(torch.tensor(np.tile(NOISE.ravel(), 3)), 8_000),
        "coefficients": lambda: tb.BasisRegression().fit(X, AMOUNTS).coefficients(),
        "compared": lambda: tb.compare_bases(X[["size"]], AMOUNTS)[0].model,
        "NaiveBayesClassifier": lambda: sklearn.NaiveBayesClassifier().fit(X, Y),
        "BoostingClassifier": lambda: sklearn.BoostingClassifier(tb.StumpLearner(), rounds=5).fit(X, Y),
        "BasisRegressor": lambda: sklearn.BasisRegressor(tb.RBFBasis(4)).fit(X, AMOUNTS),
    }
    for covariance in ("full", "diagonal", "shared"):
        for criterion in ("bic", "evidence"):
            scorer = tb.ChangepointScorer(covariance, criterion, 0.7)
            made[f"segments_{covariance}_{criterion}"] = lambda scorer=scorer: scorer.segment(GAPPED)
    if not hasattr(tb, "Ensemble"):
        return made
    dated = X.assign(day=pd.date_range("2024-01-01", periods=60, tz="Asia/Tokyo"))
    counts = (4 * SERIES + 3).round().clip(0)
    weekly = SERIES[:, 0] + 3 * (np.arange(120) % 7 == 0)
    made |= {
        "calibrated": lambda: tb.NaiveBayes(calibrate=True).fit(X, Y),
        "trees": lambda: tb.Booster(tb.TreeLearner(2), "huber", "auto", shrinkage=0.7, patience=2).fit(X, AMOUNTS),
        "additive": lambda: tb.BasisRegression(tb.AdditiveBasis(None), likelihood="auto").fit(dated, AMOUNTS),
        "found_in_counts": lambda: tb.find_changepoints(counts),
        "found_under_a_season": lambda: tb.find_changepoints(weekly, dated.day[0] + pd.to_timedelta(range(120), "D")),
        "found_in_two_kinds": lambda: tb.find_changepoints(np.c_[counts[:, 0], SERIES[:, 1], SERIES[:, 0] > 0.4]),
        "alarms": lambda: detector(40, alarm_probability=0.9, period=4),
        "EnsembleClassifier": lambda: sklearn.EnsembleClassifier().fit(NUMBERS, Y > 0),
        "BasisClassifier": lambda: sklearn.BasisClassifier().fit(X, Y),
    }
    for likelihood in ("lognormal", "negative_binomial"):
        model = tb.BasisRegression(likelihood=likelihood)
        made[likelihood] = lambda model=model: model.fit(X, AMOUNTS.round())
    models = tb.changepoint
    for model in (models.Linear(trend=True), models.LevelOrLine(), models.Poisson(), models.NegativeBinomial(5)):
        for criterion in ("bic", "evidence"):
            scorer = tb.ChangepointScorer(criterion=criterion, model=model)
            made[f"segments_{type(model).__name__}_{criterion}"] = lambda scorer=scorer: scorer.segment(counts)
    if not hasattr(tb, "SeriesModel"):
        return made
    days = pd.date_range("2024-01-01", periods=120, tz="Asia/Tokyo")
    shop = pd.DataFrame({"day": days, "sales": weekly + 9})
    made |= {
        "ensemble_of_groups": lambda: tb.Ensemble().fit(dated, AMOUNTS, groups=np.arange(60) // 3),
        "ensemble_of_labels": lambda: tb.Ensemble().fit(X, np.where(Y > 0, "up", "down")),
        "series": lambda: tb.SeriesModel(holidays="JP").fit(shop),
        "forecast": lambda: tb.forecast(shop, 5, level=0.8),
        "forecast_of_numbers": lambda: tb.forecast(SERIES[:, 0], 3),
        "effect": lambda: tb.estimate_effect(shop, "2024-02-20", SERIES[:, 1]),
        "comparison": lambda: tb.compare_models(X, AMOUNTS),
        "comparison_of_candidates": lambda: tb.compare_models(X, Y > 0, {"one": ["a"], "two": ["a", "size"]}),
    }
    if not hasattr(tb, "Forecaster"):
        return made
    shops = pd.concat([shop.assign(shop="north"), shop.assign(shop="süd", sales=2 * shop.sales)])
    return made | {
        "forecaster": lambda: tb.Forecaster(4, holidays="JP").fit(shop),
        "backtest": lambda: tb.backtest(shop, 4),
        "forecasts_of_shops": lambda: tb.forecast(shops, 3, by="shop", totals=True),
        "evaluation": lambda: tb.evaluate(tb.BasisRegression().fit(X[:40], AMOUNTS[:40]), X[40:], AMOUNTS[40:]),
        "experiment": lambda: tb.compare_models(X, AMOUNTS, treatment="flag"),
    }


def answers(item):
    """Numbers by name. Only what the first release that had such an item could be asked."""
    rows = X.assign(note=X["size"] + " is it", day=pd.date_range("2024-01-09", periods=60, tz="UTC"))[:8]
    if isinstance(item, list):
        found = {str(index): model.fit(X, Y)(rows) for index, model in enumerate(item)}
    elif isinstance(item, tuple):
        found = {"last": item[-1]}
    elif hasattr(item, "get_params"):
        rows = rows[list(item.feature_names_in_)]
        found = {"predicted": getattr(item, "predict_proba", item.predict)(rows)}
        found["importances"] = getattr(item, "feature_importances_", [])
        if "Ensemble" not in str(item):  # whose fit may improve
            found["refitted"] = item.fit(X, Y).predict(rows)
    elif isinstance(item, tb.Segmentation):
        names = ("changepoints", "segments", "score", "intervals", "probabilities", "means", "spreads", "slopes")
        found = {name: getattr(item, name) for name in names} | {"half": item.credible_intervals(0.5)}
    elif type(item).__name__ == "SeriesModel":
        found = {"means": item(), **answers(item.changes)}
    elif type(item).__name__ == "Forecast":
        found = {name: getattr(item, name) for name in ("mean", "low", "high", "periods")}
    elif type(item).__name__ == "Forecaster":
        found = answers(item.forecast(0.8))
    elif type(item).__name__ in ("Backtest", "Answers", "Evaluation"):
        found = {"table": item.to_frame().select_dtypes("number").to_numpy(float)}
    elif type(item).__name__ == "Effect":
        found = {name: getattr(item, name) for name in ("total", "percent_interval", "effects", "running_intervals")}
    elif type(item).__name__ == "Comparison":
        found = {"inclusion": list(item.inclusion.values()), "best": item.models[0].probability}
        found["low"] = item.coefficients["a"].low
        found["arms"] = [arm.difference for arm in (getattr(item, "arms", None) or {}).values()]
    elif isinstance(item, tb.OnlineDetector):
        found = {"probabilities": [item.update(row).probabilities for row in SERIES[40:70]][-1]}
    elif isinstance(item, tb.speech.Cepstra):
        found = {"values": item.values, "seconds": item.seconds(3)}
    elif isinstance(item, tb.ChangepointScorer):
        found = {"scores": item(SERIES)}
    elif isinstance(item, tb.BasisRegression):
        found = {"means": item(rows), "deviations": item.predictive(rows).stddev, "evidence": item.log_evidence()}
    else:
        found = {"outputs": item(rows.assign(a=rows.a.abs().round(), b=rows.b.abs().round()))}
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in found.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", tb.ModelWarning)
    pickles = {name: pickle.dumps(make()) for name, make in objects().items()}
    kept = {name: (content, answers(pickle.loads(content))) for name, content in pickles.items()}
    Path(sys.argv[1]).write_bytes(lzma.compress(pickle.dumps(kept)))
