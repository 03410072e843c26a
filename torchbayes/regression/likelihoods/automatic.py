"""likelihood="auto": every likelihood that the targets allow."""

from dataclasses import replace

from torchbayes.core.batches import Batch
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded
from torchbayes.regression.likelihoods.base import Likelihood, Outcomes, of_labels, of_numbers
from torchbayes.regression.likelihoods.categorical import Categorical
from torchbayes.regression.likelihoods.dispersed import LARGEST_COUNT, NegativeBinomialLikelihood, Tweedie
from torchbayes.regression.likelihoods.links import Link, LogLink
from torchbayes.regression.likelihoods.varying import GrowingNoise


class Automatic(GrowingNoise):
    """Stands in a model until a fit puts one of its candidates there."""

    closed_form = False

    def __init__(self) -> None:
        super().__init__(Link())
        self.name = "auto"

    def require_one_pass(self) -> None:
        Likelihood.require_one_pass(self)

    def survey(self, batch: Batch) -> Outcomes:
        if isinstance(batch.y.column(0), Coded):
            return of_labels(batch)
        outcomes, targets = of_numbers(batch), batch.y.numbers()
        if ((targets == targets.amin(0)) | (targets == targets.amax(0))).all():
            return replace(outcomes, labels=of_labels(batch).labels)
        return outcomes

    def candidates(self, outcomes: Outcomes) -> list[Likelihood]:
        counted = outcomes.labels.total() == outcomes.rows
        if not (outcomes.least or counted):
            raise InputError("y is labels in some batches and numbers in others.")
        if not outcomes.least or (counted and set(outcomes.labels) == {0, 1}):
            return [self.named("categorical")]
        return self._of_numbers("gaussian", outcomes, may_be_constant=False)

    def candidates_for_rates(self, outcomes: Outcomes) -> list[Likelihood]:
        if not outcomes.least:
            raise InputError("exposure= is for a count or an amount, and y holds labels.")
        return self._of_numbers("tweedie", outcomes, may_be_constant=True)

    def _of_numbers(self, always: str, outcomes: Outcomes, may_be_constant: bool) -> list[Likelihood]:
        least, greatest = outcomes.least[0], outcomes.greatest[0]
        allowed = {
            "lognormal": least > 0,
            "negative_binomial": outcomes.whole and least >= 0 and greatest <= LARGEST_COUNT,
            "tweedie": least == 0 and not outcomes.whole and always != "tweedie",
        }
        others = [name for name in allowed if allowed[name] and (may_be_constant or least < greatest)]
        return [self.named(name) for name in (always, *others)]

    def named(self, name: str) -> Likelihood:
        with self.device:
            candidates = [
                GrowingNoise(Link()),
                GrowingNoise(LogLink()),
                NegativeBinomialLikelihood(),
                Tweedie(),
                Categorical(),
                self,
            ]
        return next(each for each in candidates if each.name == name)
