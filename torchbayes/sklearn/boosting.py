"""Booster as estimators."""

from typing import Any, Self

from sklearn.base import is_regressor

from torchbayes.boosting import Booster, Learner, StumpLearner
from torchbayes.boosting.learners.base import Traits
from torchbayes.boosting.objectives import LossSetting, is_numeric
from torchbayes.core.conversion import as_table
from torchbayes.core.errors import InputError
from torchbayes.core.sampling import sampled
from torchbayes.sklearn.base import Array, Classifier, Estimator, Regressor, as_array, seed_of

# Importances take a prediction for each column, so of a wide table they are from fewer rows.
IMPORTANCE_CELLS, LEAST_ROWS, MOST_ROWS = 20_000_000, 30, 1_000


class _Boosting(Estimator):
    def __init__(
        self,
        learner: Learner | None = None,
        loss: LossSetting = "logistic",
        rounds: int | str = 100,
        *,
        shrinkage: float | None = None,
        patience: int | None = None,
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        self.learner, self.loss, self.rounds, self.shrinkage = learner, loss, rounds, shrinkage
        self.patience, self.random_state, self.device = patience, random_state, device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        traits = Traits.of(self.learner or StumpLearner())
        tags.input_tags.allow_nan = traits.takes_gaps or traits.takes_means
        return tags

    def _parts(self) -> dict[str, Any]:
        return {"learner": StumpLearner() if self.learner is None else self.learner}

    def _fit(self, X: Any, y: Any, sample_weight: Any, *, partial: bool = False, **related: Any) -> Self:
        super()._fit(X, y, sample_weight, **related)
        table = as_table(self._rows(X))
        rows = max(min(IMPORTANCE_CELLS // table.width**2, MOST_ROWS), LEAST_ROWS)
        self.feature_importances_ = as_array(self.model_.feature_importances(sampled(table, rows)))
        return self

    def _build(self) -> Booster:
        if is_numeric(self.loss) != is_regressor(self):
            raise InputError(f"{type(self).__name__} cannot use loss={self.loss!r}, which is for the other kind of y.")
        return Booster(
            self.learner,
            self.loss,
            self.rounds,
            shrinkage=self.shrinkage,
            patience=self.patience,
            seed=seed_of(self.random_state),
            progress=False,
        )


class BoostingClassifier(Classifier, _Boosting):
    """`torchbayes.Booster`, whose arguments these are. `random_state` is its `seed`.

    As with `AdaBoostClassifier`, classes are weighted through `sample_weight`.
    """

    def decision_function(self, X: Any) -> Array:
        """The votes: (n,) for two classes, else (n, classes)."""
        rows = self._new_rows(X)
        return as_array(self.model_(rows))

    def predict(self, X: Any) -> Array:
        votes = self.decision_function(X)
        return self.classes_[(votes > 0).astype(int) if votes.ndim == 1 else votes.argmax(1)]


class BoostingRegressor(Regressor, _Boosting):
    """`torchbayes.Booster` for a number, with the arguments of `BoostingClassifier`. Intervals are `model_`'s."""

    def __init__(
        self,
        learner: Learner | None = None,
        loss: LossSetting = "squared",
        rounds: int | str = 100,
        *,
        shrinkage: float | None = None,
        patience: int | None = None,
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        super().__init__(
            learner, loss, rounds, shrinkage=shrinkage, patience=patience, random_state=random_state, device=device
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma")
        return tags
