"""Conformal intervals from held-out errors, which follow the row's columns and whatever about it is new."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.attribution import at_each, typical_rows
from torchbayes.core.bins import MOST_BINS, Bins, binned, bins_for
from torchbayes.core.bounds import ROWS_TO_TRUST_A_FLOOR, TINY
from torchbayes.core.drift import CURVE_ROWS, FARTHEST, LEEWAY, STEPS, Wandering, beyond
from torchbayes.core.levels import Coded, Level
from torchbayes.core.notes import collected_notes
from torchbayes.core.roles import InputColumn, Kind
from torchbayes.core.sampling import sample_rows, sampled
from torchbayes.core.table import Table
from torchbayes.core.validation import Validation

MOST_FACTORS, ROWS_OF_A_BIN = 6, 40
MOST_COLUMNS = 500
# The prior variances of a bin's relative size, among which the evidence chooses.
VARIANCES = (0.01, 0.03, 0.1, 0.3, 1.0)
# In mean errors. One wild error says little of its neighbours.
LARGEST_ERROR = 8.0
LEAST_FACTOR = 0.05
Predict = Callable[[Table], Tensor]  # (n,)

# A column needs so many gaps in training for the held-out errors to tell what a gap costs.
FAMILIAR_GAPS = 20
MOST_TRIED = 30  # known levels that are tried in place of a new one
WIDEST_RANGE = 8.0  # in the typical values' deviations; a long tail does not make an effect steeper
# Errors are cut to so many times the ninth decile, or one wild target would widen all its neighbours' intervals.
WILD = 30.0
# How many times over the variance may grow in one training span past the last date. The least is the prior's.
GROWTHS = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
# The errors' size follows the prediction through up to so many groups, of at least so many independent rows.
MOST_GROUPS, GROUP_ROWS = 10, 100
# No group's size is below this share of the mean.
LEAST_SIZE = 0.02


class Scale(NamedTuple):
    """An error's size goes as the prediction to a power: 0, a half as for counts, or 1 as for money."""

    power: float = 0.0
    least: float = 0.0  # a smaller prediction counts as this

    @classmethod
    def of(cls, predictions: Tensor, targets: Tensor) -> "Scale":
        """The likeliest for Laplace errors, from (n,) each."""
        if targets.min() < 0 or predictions.median() <= 0:
            return cls()
        least = float(predictions[predictions > 0].kthvalue(1 + int((predictions > 0).sum()) // 50).values)
        scales = [cls(power, float(f"{least:.2g}")) for power in (0.0, 0.5, 1.0)]
        sizes = torch.stack([each.at(predictions) for each in scales])
        losses = len(targets) * (((targets - predictions).abs() / sizes).mean(1) + TINY).log() + sizes.log().sum(1)
        return scales[int((losses + losses.new_tensor([0, 3, 3])).argmin())]  # to grow, they must gain three nats

    def at(self, predictions: Tensor) -> Tensor:
        return predictions.clamp_min(self.least) ** self.power


class SizeFactor(Bins):
    """A step function of one column. The size of an error is a product of a few."""

    sizes: list[float]  # of each bin


def learn_factors(table: Table, columns: Sequence[int], errors: Tensor, redundancy: float) -> list[SizeFactor]:
    """From absolute errors (n,). The column with the greatest Bayes factor joins, while that is clear.

    So many rows as `redundancy` count as one.
    """
    count = min(table.rows // ROWS_OF_A_BIN, MOST_BINS - 1)
    if count < 2 or not columns:
        return []
    candidates = [bins_for(table, column, count) for column in columns[:MOST_COLUMNS]]
    bins = torch.stack([binned(table, factor) for factor in candidates])
    errors, ones = errors.cpu(), torch.ones(bins.shape, dtype=torch.float64, device="cpu")
    rows = ones.new_zeros(len(bins), MOST_BINS).scatter_add_(1, bins, ones)
    variances = ones.new_tensor(VARIANCES)[:, None, None]
    factors = list[SizeFactor]()
    for _ in range(MOST_FACTORS):
        relative = (errors / errors.mean().clamp_min(TINY)).clamp_max(LARGEST_ERROR)
        relative = relative / relative.mean().clamp_min(TINY) - 1
        means = torch.zeros_like(rows).scatter_add_(1, bins, relative.expand_as(bins)) / rows.clamp_min(1)
        precisions = rows / redundancy / relative.var().clamp_min(1e-12)
        shrinkage = precisions * variances / (1 + precisions * variances)
        evidence = (means.square() * precisions * shrinkage - (precisions * variances).log1p()).sum(2) / 2
        prior, best = divmod(int(evidence.argmax()), len(bins))
        if evidence[prior, best] < math.log(len(VARIANCES) * len(bins)):
            break
        sizes = (1 + shrinkage[prior, best] * means[best]).clamp_min(LEAST_FACTOR)
        factors.append(SizeFactor(**candidates[best], sizes=sizes.tolist()))
        errors = errors / sizes[bins[best]]
    return factors


def sizes_of(table: Table, factors: Sequence[SizeFactor]) -> Tensor:
    """(n,), on the CPU."""
    product = torch.ones(table.rows, dtype=torch.float64, device="cpu")
    for factor in factors:
        product *= product.new_tensor(factor["sizes"])[binned(table, factor)]
    return product


@dataclass(frozen=True)
class ErrorModel:
    """How the errors' size depends on the row. Its fields are JSON. The default widens only for unseen levels."""

    factors: list[SizeFactor] = field(default_factory=list)
    typical: list[list[Level | None]] = field(default_factory=list)  # a few values of each column
    complete: list[int] = field(default_factory=list)  # the columns that had hardly any gaps
    ranges: list[tuple[int, float, float]] = field(default_factory=list)  # of each number but the times
    times: Sequence[Sequence[Any]] = field(default_factory=list)  # the same, and the fields of its `Wandering`
    growth: float = GROWTHS[0]
    is_symmetric: bool = False  # a few later periods' errors lean one way by chance
    redundancy: float = 1.0  # how many held-out rows tell as much of the errors' size as one independent row
    scale: Sequence[float] = (0.0, 0.0)  # a `Scale`'s fields
    curve: Sequence[Sequence[float]] = ()  # some predictions, and the errors' size at each, beside the scale
    quantiles: Sequence[Sequence[float]] = ()  # some ranks among the held-out errors, and the error at each

    def state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def learnt(
        cls, predict: Predict, table: Table, columns: Sequence[InputColumn], time: int | None, held: "HeldOutErrors"
    ) -> "ErrorModel":
        """From the training rows."""
        used = [index for index, column in enumerate(columns) if column.kind in (Kind.NUMBER, Kind.CATEGORY)]
        numeric = [index for index in used if isinstance(table.column(index), Tensor)]
        values = table.numbers(numeric).detach().cpu().double() if numeric else torch.empty(1, 0, device="cpu")
        lows, highs = values.nan_to_num(torch.inf).amin(0).tolist(), values.nan_to_num(-torch.inf).amax(0).tolist()
        ends = [each for each in zip(numeric, lows, highs, strict=True) if each[1] < each[2]]
        clocks, predictions = {*table.dates, time}, held.predictions.cpu()
        scale = Scale.of(predictions, held.targets.cpu())
        times = [(*each, *_wandering(predict, scale, table, *each)) for each in ends if each[0] in clocks]

        errors, growth = (held.targets.cpu() - predictions) / scale.at(predictions), GROWTHS[0]
        largest = WILD * float(np.quantile(errors.abs(), 0.9))
        errors = errors.clamp(-largest, largest) if largest else errors
        redundancy = held.validation.take(held.rows.numpy()).design_effect(errors.abs().numpy())
        relative = errors.abs() / _along(_size_curve(predictions, errors.abs(), redundancy), predictions)
        horizons = held.validation.horizons()
        if horizons is not None and (span := next((high - low for at, low, high in ends if at == time), 0.0)):
            distances = torch.from_numpy(horizons)[held.rows] / span
            growth = _likeliest_growth(relative, distances)
            errors, relative = (each / (1 + growth * distances).sqrt() for each in (errors, relative))
        rows = table.take(held.rows)
        factors = learn_factors(rows, [index for index in used if index not in clocks], relative, redundancy)
        model = cls(
            factors,
            [list(column) for column in zip(*typical_rows(table), strict=True)],
            [index for index in used if table.is_missing(index).sum() < FAMILIAR_GAPS],
            [each for each in ends if each[0] not in clocks],
            times,
            growth,
            horizons is not None,
            redundancy,
            scale,
        ).with_errors(predictions, errors / sizes_of(rows, factors))
        # A few quantiles, crowded towards both ends, stand for the rows' errors.
        every, last = model.quantiles[1], len(model.quantiles[1]) - 1
        ranks = np.geomspace(1, last / 2 + 1, 2 + int(2.5 * math.log(last + 1))).round().astype(int) - 1
        ranks = np.unique([ranks, last - ranks]).tolist()
        return replace(model, quantiles=(ranks, [float(f"{every[rank]:.3g}") for rank in ranks]))

    def with_errors(self, predictions: Tensor, errors: Tensor) -> "ErrorModel":
        """With every one of the held-out errors (m,) for a quantile. They are in units of their rows' sizes."""
        curve = _size_curve(predictions, errors.abs(), self.redundancy)
        errors = errors / _along(curve, predictions)
        errors = torch.cat([errors, -errors]) if self.is_symmetric else errors
        return replace(self, curve=curve, quantiles=(list(range(len(errors))), errors.sort().values.tolist()))

    def interval(
        self,
        predict: Predict,
        table: Table,
        columns: Sequence[InputColumn],
        predictions: Tensor,
        levels: list[float],
        never_negative: bool,
        narrowing: Tensor | float = 1.0,
    ) -> tuple[Tensor, Tensor]:
        """The ends, (levels, n) each. `narrowing` (n,) multiplies the errors' sizes."""
        with torch.no_grad(), collected_notes():
            variances = self._of_unknown_cells(predict, table, columns)
            far, of_distance = self._of_distance(predict, table)
        variances, scale = variances + of_distance, Scale(*self.scale).at(predictions.detach().cpu())
        for column, low, high, *wandering in self.times:
            horizons = beyond(table.host_numbers(column), low, high).abs()
            variances += Wandering(*wandering).variance(horizons, high - low) * scale.square()
            far += self.growth * horizons / (high - low)
        sizes = sizes_of(table, self.factors) * (1 + far).sqrt() * narrowing * scale * _along(self.curve, predictions)
        count, copies = int(self.quantiles[0][-1]) + 1, 1 + self.is_symmetric
        errors = _along(self.quantiles, torch.arange(count, dtype=torch.float64, device="cpu"))
        reaches = torch.stack([_central(errors, level, copies * self.redundancy) for level in levels], 1)[..., None]
        # What no held-out row could show is added in quadrature.
        more = torch.special.ndtri((1 + errors.new_tensor(levels)) / 2)[:, None] * variances.sqrt()
        widened = torch.stack([-(reaches[0] * sizes).hypot(more), (reaches[1] * sizes).hypot(more)])
        floor = 0.0 if never_negative and count >= copies * ROWS_TO_TRUST_A_FLOOR else -math.inf
        low, high = (predictions + (reaches * sizes).where(more == 0, widened).to(predictions.device)).clamp_min(floor)
        return low, high

    def _of_unknown_cells(self, predict: Predict, table: Table, columns: Sequence[InputColumn]) -> Tensor:
        """The variance of the prediction over the values that a gap or a new level might stand for: (n,)."""
        unknown = [(at, table.is_missing(at), self._tried(at)) for at in self.complete]
        unknown += [
            (at, cells.positions_in([*column.levels, None]) < 0, column.levels)  # type: ignore[list-item, misc]
            for at, column in enumerate(columns)
            if column.kind is Kind.CATEGORY and isinstance(cells := table.column(at), Coded)
        ]
        variances = torch.zeros(table.rows, dtype=torch.float64, device="cpu")
        for at, is_unknown, values in unknown:
            if len(rows := is_unknown.cpu().nonzero()[:, 0]) and values:
                part, tried = table.take(rows), [values[each] for each in sample_rows(len(values), MOST_TRIED).tolist()]
                variances[rows] += (at_each(predict, part, at, tried) - predict(part)).square().mean(0).cpu()
        return variances

    def _of_distance(self, predict: Predict, table: Table) -> tuple[Tensor, Tensor]:
        """How far each row's farthest number is from training, and the variance if its effect went on: (n,) each."""
        variances = torch.zeros(table.rows, dtype=torch.float64, device="cpu")
        if not self.ranges:
            return variances.clone(), variances
        columns, *ends = zip(*self.ranges, strict=True)
        low, high = variances.new_tensor(ends)
        values = table.numbers(columns).detach().cpu().double()
        distances = ((values - values.clamp(low, high)).abs() / (high - low)).nan_to_num(0.0)
        far, farthest = (distances - LEEWAY).clamp(0, FARTHEST).max(1)
        for position in farthest[far > 0].unique().tolist():
            rows = ((farthest == position) & (far > 0)).nonzero()[:, 0]
            if tried := self._tried(columns[position]):
                effects = at_each(predict, table.take(rows), columns[position], tried).std(0, correction=0).cpu()
                width = float(high[position] - low[position]) / max(float(np.std(np.array(tried, float))), TINY)
                variances[rows] = (min(width, WIDEST_RANGE) * effects * far[rows]).square()
        return far, variances

    def _tried(self, column: int) -> list[Level]:
        return [value for value in self.typical[column] if value is not None]


@dataclass(frozen=True)
class HeldOutErrors:
    rows: Tensor  # (m,) positions among the training rows, on the CPU
    predictions: Tensor  # (m,)
    targets: Tensor  # (m,)
    validation: Validation  # of all the training rows


def _likeliest_growth(errors: Tensor, distances: Tensor) -> float:
    """The best of GROWTHS for Laplace errors of these sizes (m,), at these shares of the span ahead (m,)."""
    sizes = (1 + errors.new_tensor(GROWTHS)[:, None] * distances).sqrt()
    return GROWTHS[int(((errors / sizes).mean(1).clamp_min(TINY).log() + sizes.log().mean(1)).argmin())]


def _wandering(predict: Predict, scale: Scale, table: Table, column: int, low: float, high: float) -> Wandering:
    """Of the mean prediction, in units of the scale, as the same rows are moved through the training times."""
    rows, times = sampled(table, CURVE_ROWS), table.host_numbers(column)
    times = times[~times.isnan()].unique()
    if len(times) < 3:
        return Wandering(0.0)
    stretches = times.tensor_split(min(STEPS, len(times)))
    given = torch.cat([part[sample_rows(len(part), rows.rows)].repeat(rows.rows)[: rows.rows] for part in stretches])
    repeated = rows.take(torch.arange(rows.rows, device="cpu").repeat(len(stretches)))
    with torch.no_grad(), collected_notes():
        curve = predict(repeated.with_cells({column: given})).reshape(len(stretches), -1)
    curve = curve.mean(1) / scale.at(curve).mean(1)[len(stretches) // 2 :].mean()
    return Wandering.of(curve, (high - low) * (1 - 1 / len(stretches)))


def _size_curve(held: Tensor, errors: Tensor, redundancy: float) -> tuple[list[float], list[float]]:
    """Some predictions, and the mean of the absolute errors (m,) of those `held` out (m,) that are near each."""
    order = held.argsort(stable=True)
    groups = order.tensor_split(min(max(int(len(order) / redundancy) // GROUP_ROWS, 1), MOST_GROUPS))
    centres, sizes = ([float(part[rows].mean()) for rows in groups] for part in (held, errors))
    return centres, [max(size, LEAST_SIZE * float(errors.mean()), TINY) for size in sizes]


def _along(curve: Sequence[Sequence[float]], values: Tensor) -> Tensor:
    """On the CPU."""
    return torch.from_numpy(np.interp(values.numpy(force=True), curve[0], curve[1]))


def _central(errors: Tensor, level: float, redundancy: float) -> Tensor:
    """The ends (2,) of a central interval for a new error, from sorted ones (m,). `redundancy` rows count as one."""
    outside = math.floor((len(errors) + redundancy) * (1 - level) / 2 - redundancy + 1e-9)
    if outside >= 0:
        return errors[[outside, -1 - outside]]
    # Too few rows to have seen such a tail, so it is taken to be Student's.
    from scipy.special import stdtrit

    rows = len(errors) / redundancy
    degrees = max(rows - 1, 1)
    reach = float(stdtrit(degrees, (1 + level) / 2)) * (errors.square().mean() * (1 + 1 / rows)).sqrt()
    return torch.stack([errors[0].minimum(-reach), errors[-1].maximum(reach)])
