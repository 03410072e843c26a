"""Bayesian model selection on PyTorch."""

from typing import TYPE_CHECKING

from torchbayes.core.errors import InputError, ModelWarning, NotFittedError
from torchbayes.core.lazy import on_first_use
from torchbayes.storage import old_pickles as _old_pickles

_old_pickles.install()

if TYPE_CHECKING:
    from torchbayes import changepoint, data, evidence, speech
    from torchbayes.boosting import Booster, Learner, LinearSVMLearner, RBFLearner, StumpLearner, TreeLearner
    from torchbayes.changepoint import ChangepointScorer, OnlineDetector, Segmentation
    from torchbayes.comparison import Comparison, compare_models
    from torchbayes.ensemble import Ensemble
    from torchbayes.evaluation import Evaluation, evaluate
    from torchbayes.naive_bayes import NaiveBayes
    from torchbayes.regression import (
        AdditiveBasis,
        BasisRegression,
        LinearBasis,
        PolynomialBasis,
        RBFBasis,
        compare_bases,
    )
    from torchbayes.series import (
        Answers,
        Backtest,
        Effect,
        Forecast,
        Forecaster,
        News,
        SeriesModel,
        backtest,
        estimate_effect,
        find_changepoints,
        forecast,
        monitor,
    )
    from torchbayes.speech import find_speaker_changes
    from torchbayes.storage import load, save
else:  # a program waits only for the models that it uses
    __getattr__, __dir__ = on_first_use(
        __name__,
        {
            "boosting": ["Booster", "Learner", "LinearSVMLearner", "RBFLearner", "StumpLearner", "TreeLearner"],
            "changepoint": ["ChangepointScorer", "OnlineDetector", "Segmentation"],
            "comparison": ["Comparison", "compare_models"],
            "data": [],
            "ensemble": ["Ensemble"],
            "evaluation": ["Evaluation", "evaluate"],
            "evidence": [],
            "naive_bayes": ["NaiveBayes"],
            "regression": [
                "AdditiveBasis",
                "BasisRegression",
                "LinearBasis",
                "PolynomialBasis",
                "RBFBasis",
                "compare_bases",
            ],
            "series": [
                "Answers",
                "Backtest",
                "Forecaster",
                "backtest",
                "Effect",
                "Forecast",
                "SeriesModel",
                "estimate_effect",
                "find_changepoints",
                "forecast",
                "News",
                "monitor",
            ],
            "speech": ["find_speaker_changes"],
            "storage": ["load", "save"],
        },
    )

__all__ = [
    "AdditiveBasis",
    "Answers",
    "Backtest",
    "BasisRegression",
    "Booster",
    "ChangepointScorer",
    "Comparison",
    "Effect",
    "Ensemble",
    "Evaluation",
    "Forecast",
    "Forecaster",
    "InputError",
    "Learner",
    "LinearBasis",
    "LinearSVMLearner",
    "ModelWarning",
    "NaiveBayes",
    "News",
    "NotFittedError",
    "OnlineDetector",
    "PolynomialBasis",
    "RBFBasis",
    "RBFLearner",
    "Segmentation",
    "SeriesModel",
    "StumpLearner",
    "TreeLearner",
    "backtest",
    "changepoint",
    "compare_bases",
    "compare_models",
    "data",
    "estimate_effect",
    "evaluate",
    "evidence",
    "find_changepoints",
    "find_speaker_changes",
    "forecast",
    "load",
    "monitor",
    "save",
    "speech",
]
