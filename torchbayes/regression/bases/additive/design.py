"""The additive basis as a design: its life from a sample of rows to named terms."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchbayes.core.devices import chunk_rows
from torchbayes.core.drift import FARTHEST
from torchbayes.core.errors import InputError
from torchbayes.core.settings import one_of
from torchbayes.core.table import Table
from torchbayes.regression.bases.additive import building, proposals, search
from torchbayes.regression.bases.additive.functions import Functions, GroupKind
from torchbayes.regression.bases.additive.inputs import REACH, Readings
from torchbayes.regression.bases.additive.terms import Terms, blank_rows
from torchbayes.regression.bases.design import UNSEEN, AnyTrial, Design, digest, spread_of
from torchbayes.regression.bases.survey import ColumnSurvey
from torchbayes.regression.features import DesignRows, Groups, Term
from torchbayes.regression.posterior import Posterior

# A smaller gain in nats ends an iteration. That for each row equals a change of 0.03% in the noise's deviation.
TOLERANCE, TOLERANCE_PER_ROW = 0.3, 3e-4
INTERACTIONS: dict[str, list[Any]] = {"auto": [proposals.pairs, proposals.kernels], "pairs": [proposals.pairs]}


class AdditiveBasis(nn.Module):
    """A line and a curve for each number, an effect for each level, and a trend and cycles for each date.

    Each of these has its own prior variance, so that a useless column fades out.

    Args:
        interactions: "auto" lets the evidence add pairs of columns, and a kernel term for what remains. "pairs"
            leaves the kernel out, and None is purely additive.
    """

    def __init__(self, interactions: str | None = "auto") -> None:
        super().__init__()
        self.interactions = None if interactions is None else one_of("interactions", interactions, INTERACTIONS)

    def extra_repr(self) -> str:
        return f"interactions={self.interactions!r}"


class AdditiveDesign(Design):
    fixed, most_levels = False, 50_000
    basis: AdditiveBasis

    def __init__(self, basis: AdditiveBasis) -> None:
        super().__init__(basis)
        self.functions = Functions()
        self._naming: list[int] = []

    def learn(self, head: Table, surveys: Sequence[ColumnSurvey], input_range: Any) -> None:
        if input_range is not None:
            raise InputError("AdditiveBasis takes no input_range: it places its curves where the rows are.")
        super().learn(head, surveys, None)
        self._naming = building.naming_columns(self.encoder, sum(survey.rows for survey in surveys))

    def build(self, table: Table, targets: Tensor, counts: Tensor | None) -> None:
        numbers = self.encoder.numbers(table)
        counts = torch.ones_like(targets[:, 0]) if counts is None else counts
        with self.device:
            self.functions = functions = Functions()
        dates = [position for position, column in enumerate(self.encoder.numeric) if column in self.dates]
        used = building.chosen_numbers(numbers, targets, counts)
        functions.distinct = functions.inputs.learn(numbers, used, dates, counts)
        clocks = {*self.dates, self.encoder.structure.time}
        functions.inputs.trends = [at for at, position in enumerate(used) if self.encoder.numeric[position] in clocks]
        readings = functions.inputs(numbers, self.codes(table))
        self._lay_out(readings, counts, targets.shape[1])
        if building.is_wide(len(readings.codes), table.rows):
            functions.faint = building.screened_out(functions, readings, targets, counts)
            self._lay_out(readings, counts, targets.shape[1])

    def _lay_out(self, readings: Readings, counts: Tensor, outputs: int) -> None:
        building.add_numbers(self.functions, readings, counts, outputs)
        building.add_levels(self.functions, readings, counts, self.encoder, self._naming)
        for source, position in enumerate(self.functions.inputs.numbers):
            if self.encoder.numeric[position] == self.encoder.structure.time:
                # What a column did only at some times says nothing of later ones. The time's cycles still interact.
                self.functions.pair_functions[source] = []

    def grow(self, trial: AnyTrial) -> AnyTrial:
        fit = trial.residuals()
        readings = self.functions.inputs(self.encoder.numbers(fit.table), self.codes(fit.table))
        if not self.functions.faint and (faint := search.faint_inputs(self.functions, fit)):
            self.functions.faint = faint
            self._lay_out(readings, fit.counts, fit.targets.shape[1])
            trial = trial.refitted(1, self.functions.main_effects(readings)[1:])
        interactions = INTERACTIONS[self.basis.interactions] if self.basis.interactions else []
        return search.Search(self.functions, readings, trial).run([proposals.details, *interactions])

    def lean_state(self) -> dict[str, Tensor]:
        return {f"functions.kernel.{name}": value for name, value in self.functions.kernel.lean_state().items()}

    def join(self, other: Self) -> None:
        super().join(other)
        if digest("", self.functions) != digest("", other.functions):
            raise InputError(
                "Each AdditiveBasis chose its own terms, so these models cannot merge. Use partial_fit, or give fit "
                "all the batches."
            )

    def features(self, numbers: Tensor, codes: Tensor) -> DesignRows:
        return self.functions(numbers, codes)

    def groups(self, features: DesignRows) -> Groups:
        return self.functions.groups()

    def tolerance(self, rows: float) -> float:
        return TOLERANCE + TOLERANCE_PER_ROW * rows

    def _chunk_rows(self, functions: int) -> int:
        return chunk_rows(functions, self.device, least=2_048)

    def _require_few_functions(self, functions: int) -> None:
        """The layout keeps its own bounds."""

    def omitted_variance(self, table: Table, features: DesignRows, posterior: Posterior) -> Tensor:
        """It also counts numbers beyond the training range, and what the kernel's centres miss."""
        functions = self.functions
        numbers = self.encoder.numbers(table)
        readings = functions.inputs(numbers, self.codes(table))
        weights = posterior.weights
        by_input = {kind: weights.new_zeros(len(readings.codes), weights.shape[1]) for kind in GroupKind}
        for kind, inputs, span in functions.spans():
            by_input[kind][inputs[:1]] = spread_of(torch.arange(span.start, span.stop, device=self.device), posterior)

        indicators = functions.indicators
        levels = by_input[GroupKind.LEVELS]
        known = torch.zeros_like(readings.codes, dtype=weights.dtype)
        known.index_add_(0, indicators.inputs, indicators.uncentred(readings.codes))
        if functions.coded_levels and features.codes is not None:
            known[functions.coded_input] = features.codes != UNSEEN
        variance = (1 - known).T @ levels

        count = functions.lines.size
        beyond = functions.inputs.axes.beyond(numbers.T[functions.inputs.numbers])
        beyond = beyond.abs().nan_to_num(0.0).clamp_max(FARTHEST)
        # The curve would go on as a random walk, and the line might go on where it is held level.
        variance += math.pi**2 * beyond.T @ by_input[GroupKind.CURVE][:count]
        variance += ((beyond - REACH).clamp_min(0) * functions.lines.scales).square().T @ by_input[GroupKind.LINE][
            :count
        ]
        if (missing := readings.places.isnan()).any():
            variance += missing.double().T @ self._main_variances(weights)
        if functions.kernel.size:
            variance += functions.kernel.missed(features.dense)[:, None] * by_input[GroupKind.KERNEL].sum(0)
        return variance

    def _main_variances(self, weights: Tensor) -> Tensor:
        """Of each number's and cycle's own effect, over its knots: (numbers + cycles, T)."""
        functions, knots = self.functions, self.functions.inputs.axes.knots
        numbers, codes = blank_rows(self, knots.shape[1])
        numbers[:, functions.inputs.numbers] = knots.T
        readings = functions.inputs(numbers, codes)
        effects, owners = functions.main_effects(readings), []
        for _, inputs, span in functions.spans():
            owners += (inputs or [0])[:1] * len(span)
        shares = weights.new_zeros(len(readings.codes), len(numbers), weights.shape[1])
        each = effects[..., None] * weights[: len(effects), None]
        shares.index_add_(0, torch.tensor(owners[: len(effects)], device=self.device), each)
        return shares.var(1)[: len(readings.places)]

    def terms(self, functions: int) -> list[Term]:
        return Terms(self, self.functions).named()
