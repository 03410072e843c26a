"""Members that ignore the date, or smooth over it, end at the wrong level. Later rows go on from the right one.

What the members leave is taken for a random walk with a drift: one for all rows, and one for each unit, such as a town.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.bounds import FEWEST_SHARING, TINY
from torchbayes.core.drift import REACH
from torchbayes.core.intervals import Scale
from torchbayes.core.levels import Coded, ordered
from torchbayes.core.sampling import sample_rows
from torchbayes.core.table import Table

PERIODS = 24  # into which the training times are cut
# Of a constant, a walk, a slope and each period's own noise, as shares of the curves' mean square.
VARIANCES = ((0, 0.3), (0, 0.1, 0.5, 2), (0, 0.3, 2, 10), (0.01, 0.1, 0.7))
LEAST_LOG_FACTOR = 10.0  # for a column to name units


class Level(NamedTuple):
    """Its fields are JSON."""

    last: float  # the training rows' last time
    shift: float  # for each unit of any exposure
    slope: float = 0.0  # over one span
    span: float = 1.0  # of the training times
    is_ratio: bool = False  # then shifts and slopes are of the logarithm
    units: Sequence[Sequence[Any]] = ()  # some columns, their units, and each one's own shift and slope

    @classmethod
    def learnt(
        cls, table: Table, time: int, columns: Sequence[int], fitted: Tensor, targets: Tensor, scale: Scale
    ) -> "Level":
        """From the training rows, the `columns` that may name units, and the predictions and targets (n,)."""
        rows = (~table.is_missing(time)).nonzero()[:, 0].cpu()
        table, fitted, targets = table.take(rows), fitted.cpu()[rows], targets.cpu()[rows]
        times, ranks = table.host_numbers(time).unique(return_inverse=True)
        periods = ranks * min(PERIODS, len(times)) // len(times)
        level = cls(float(times[-1]), 0.0, 0.0, float(times[-1] - times[0]), scale.power > 0)
        places = (periods.bincount(times[ranks]) / periods.bincount() - level.last) / level.span
        bases = fitted.clamp_min(scale.least) if level.is_ratio else torch.ones_like(fitted)
        left = Leftover(
            (targets - fitted) / bases, (bases / scale.at(fitted)).square(), periods, places, level.is_ratio
        )
        _, shifts, slopes, left = left.by(torch.zeros_like(periods), 1)
        level = level._replace(shift=float(shifts), slope=float(slopes))
        named = [column for column in columns if _common(table.coded(column))[1:]]
        texts = sorted(
            (at for at in named if isinstance(table.column(at), Coded)), key=lambda at: -len(table.coded(at).levels)
        )
        # A unit may be a town, or an item in a shop.
        coded = {
            key: _units(table, key)
            for key in [*combinations(named, 1), *combinations(texts[:4], 2), *combinations(texts[:4], 3)]
        }
        units = {key: names for key, cells in coded.items() if (names := _common(cells))}
        for _ in range(2):
            tried = {key: left.by(coded[key].positions_in(names), len(names)) for key, names in units.items()}
            best = max(tried, key=lambda key: tried[key][0], default=None)
            if best is None or tried[best][0] < LEAST_LOG_FACTOR:
                break
            _, shifts, slopes, left = tried[best]
            level = level._replace(units=[*level.units, (best, units.pop(best), shifts.tolist(), slopes.tolist())])
        return level

    def applied(self, predictions: Tensor, table: Table, time: int, exposures: Tensor) -> Tensor:
        """(n,). A row without a time counts as just later."""
        times = table.host_numbers(time)
        ahead = ((times - self.last) / self.span).nan_to_num(0).clamp(0, REACH)
        shifts = self.shift + self.slope * ahead
        for columns, levels, *effects in self.units:
            codes = _units(table, columns).positions_in(levels).tolist()
            unit_shifts, unit_slopes = ahead.new_tensor(
                [[each[at] if at >= 0 else 0 for at in codes] for each in effects]
            )
            shifts = shifts + unit_shifts + unit_slopes * ahead
        shifts = shifts.masked_fill(times <= self.last, 0).to(predictions)
        return predictions * shifts.exp() if self.is_ratio else predictions + shifts * exposures


class Leftover(NamedTuple):
    errors: Tensor  # (n,); if they are ratios, less 1
    weights: Tensor  # (n,)
    periods: Tensor  # (n,) codes
    places: Tensor  # (k,) of those in time, from -1 to 0
    is_ratio: bool

    def by(self, units: Tensor, count: int) -> tuple[float, Tensor, Tensor, "Leftover"]:
        """For codes (n,), or -1: the log Bayes factor, each unit's last shift and slope (count,), and what remains."""
        cells, size = (units.cpu() % (count + 1)) * len(self.places) + self.periods, (count + 1) * len(self.places)
        totals = cells.bincount(self.weights, size)
        means = cells.bincount(self.weights * self.errors, size) / (totals + TINY)
        within = self.errors - means[cells]
        variance = self.weights @ within.square() / max(len(cells) - int((totals > 0).sum()), 1)
        noise = (variance / totals).where(totals > 0, torch.inf)
        curves = means.clamp_min(-0.9).log1p() + noise.clamp_max(1) / 2 if self.is_ratio else means
        log_factor, smooth, ends = _walks(curves.view(count + 1, -1)[:-1], noise.view(count + 1, -1)[:-1], self.places)
        smooth = torch.cat([smooth.flatten(), torch.zeros_like(self.places)])[cells]
        errors = (1 + self.errors) / smooth.exp() - 1 if self.is_ratio else self.errors - smooth
        return log_factor, ends[:, 0], ends[:, 1], self._replace(errors=errors)


def _units(table: Table, columns: Sequence[int]) -> Coded:
    """The levels of one column; or of several, joined."""
    cells = [table.coded(column) for column in columns]
    if len(cells) == 1:
        return cells[0]
    seen, codes = np.unique(np.stack([each.codes.numpy() for each in cells], 1), axis=0, return_inverse=True)
    names = ["\t".join(str(each.levels[code]) for each, code in zip(cells, row, strict=True)) for row in seen.tolist()]
    return Coded(names, torch.from_numpy(codes.ravel()))


def _common(cells: Coded) -> list[Any]:
    """The levels that a few rows share; or none, of numbers that are mostly rare."""
    rows = cells.codes.bincount(minlength=len(cells.levels)).tolist()
    levels = ordered(level for level, count in zip(cells.levels, rows, strict=True) if count >= FEWEST_SHARING)
    return levels if 2 * len(levels) > len(cells.levels) or any(isinstance(each, str) for each in levels) else []


def _walks(curves: Tensor, noise: Tensor, places: Tensor) -> tuple[float, Tensor, Tensor]:
    """Of curves (u, k) with these variances: the log Bayes factor, the smooth curves, and the last shift and slope.

    The curves share their VARIANCES, and so are shrunk.
    """
    is_seen = noise.isfinite()
    unit = curves[is_seen].square().mean() + TINY**0.5
    curves, noise = curves.where(is_seen, 0.0) / unit.sqrt(), (noise / unit).clamp_max(1e6)
    at = torch.cat([places, places.new_zeros(1)])
    constant, walk = torch.ones_like(at.outer(at)), (1 - (at - at[:, None]).abs()) / 2
    kernels = torch.stack([constant, walk, (at + 0.5).outer(at + 0.5), torch.ones_like(at).diag()])
    grid = torch.cartesian_prod(*map(at.new_tensor, VARIANCES))
    some = sample_rows(len(curves), 50)
    lower = torch.linalg.cholesky(torch.tensordot(grid, kernels, 1)[:, None, :-1, :-1] + noise[some].diag_embed())
    squares = torch.linalg.solve_triangular(lower, curves[some, :, None], upper=False).square().sum((1, 2, 3))
    evidence = (-squares / 2 - lower.diagonal(0, 2, 3).log().sum((1, 2))) * (len(curves) / len(some))
    variances = evidence.softmax(0) @ grid
    kernel = torch.tensordot(variances[:3], kernels[:3], 1)[:-1]
    solved = torch.linalg.solve(kernel[:, :-1] + (noise + variances[3]).diag_embed(), curves) * unit.sqrt()
    ends = torch.stack([kernel[:, -1], variances[2] * (places + 0.5)], dim=1)
    return float(evidence.max() - evidence[:3].max()), solved @ kernel[:, :-1], solved @ ends
