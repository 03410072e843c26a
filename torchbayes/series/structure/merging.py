"""The changes of several channels as one list. Evidence is never added up, since channels may share their noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.core.clock import Clock
from torchbayes.core.series import Series
from torchbayes.series.calendar import Calendar
from torchbayes.series.structure.channels import MeanFactor
from torchbayes.series.structure.decomposition import Decomposition
from torchbayes.series.structure.events import Spread, Step
from torchbayes.series.structure.likelihoods import IDENTITY, Likelihood
from torchbayes.series.structure.moves import SHORTEST
from torchbayes.series.structure.summary import changes_that_matter
from torchbayes.series.structure.windows import decomposed, predictor

TAIL = 0.01  # changes are one if their rows overlap but for so much chance at either end
NEGLIGIBLE = 1e-9


class Member(NamedTuple):
    """One factor's change, among the rows of all."""

    factor: int
    position: int  # among its factor's own rows
    kind: str
    log_odds: float
    row: int
    first_row: int  # of the `chances`
    chances: Tensor
    span: tuple[int, int]
    end: int  # the last row that it takes


@dataclass(frozen=True)
class Merged:
    members: list[Member]

    @property
    def sharpest(self) -> Member:
        return min(self.members, key=lambda member: member.span[1] - member.span[0])

    @property
    def surest(self) -> Member:
        return max(self.members, key=lambda member: member.log_odds)

    @property
    def chief(self) -> Member:
        """The one that names the change: a step before a gradual move, and any of those before a spread."""
        return max(self.members, key=lambda each: (each.kind == Step.kind, each.kind != Spread.kind, each.log_odds))

    @property
    def end(self) -> int:
        return self.sharpest.row if self.chief.end == self.chief.row else max(self.sharpest.row, self.chief.end)

    def admits(self, other: Member) -> bool:
        own = self.sharpest
        is_near = abs(other.row - own.row) < SHORTEST or (other.span[0] <= own.span[1] and own.span[0] <= other.span[1])
        is_second = any(
            member.factor == other.factor and (member.kind == Spread.kind) == (other.kind == Spread.kind)
            for member in self.members
        )
        return other.row == own.row or (is_near and not is_second)


def merged(series: Series, factors: Sequence[MeanFactor], found: Sequence[Decomposition]) -> list[Merged]:
    members = [each for at, own in enumerate(factors) for each in _members(at, own.rows, own.clock, found[at])]
    if (common := _common_part(series, factors, found)) is not None:
        every_row = torch.arange(len(common.trend), device=common.trend.device)
        members += [each for each in _members(len(factors), every_row, series.clock, common) if each.kind == Step.kind]
    changes = list[Merged]()
    for member in sorted(members, key=lambda member: member.row):
        if changes and changes[-1].admits(member):
            changes[-1].members.append(member)
        else:
            changes.append(Merged([member]))
    return changes


def _members(factor: int, rows: Tensor, clock: Clock, found: Decomposition) -> list[Member]:
    """A change may have come in any of the rows that its channel lacks, before the first that shows it."""
    members = []
    for kind, position, log_odds, first, chances, end in changes_that_matter(found, clock.ticks):
        low, high = (chances > NEGLIGIBLE).nonzero()[[0, -1], 0].tolist()
        own = rows[first + low - 1 : first + high + 1]
        spread = (chances[low : high + 1] / own.diff()).repeat_interleave(own.diff())
        start, row = int(own[0]) + 1, int(rows[position])
        ends = (start + torch.searchsorted(spread.cumsum(0), spread.new_tensor([TAIL, 1 - TAIL]))).tolist()
        members.append(
            Member(
                factor,
                position,
                kind,
                log_odds,
                row,
                start,
                spread,
                (min(ends[0], row), max(ends[1], row)),
                int(rows[max(end, position)]),
            )
        )
    return members


def _common_part(series: Series, factors: Sequence[MeanFactor], found: Sequence[Decomposition]) -> Decomposition | None:
    """A step that is too small for any channel alone may show in the first principal component of what they left."""
    if len(factors) < 2:
        return None
    left = []
    for factor, own in zip(factors, found, strict=True):
        if len(factor.rows) == len(series.values) and own.likelihood.has_own_spread:
            whole = next(rival for rival, _ in factor.rivals if rival.link is own.likelihood.link)
            steps, rows = torch.zeros_like(own.trend), [each.row for each in own.changes if each.kind == Step.kind]
            steps[rows] = own.jumps[0, rows]
            values = whole.values - predictor(own.terms, factor.clock) / whole.unit
            for start, stop in own.pulses:
                values[start:stop] = (own.trend[start:stop] - whole.centre) / whole.unit
            values -= steps.cumsum(0) / whole.unit
            left.append((values - values.mean()) / values.std().clamp_min(NEGLIGIBLE))
    if len(left) < 2:
        return None
    component = torch.linalg.svd(torch.stack(left), full_matrices=False).Vh[0]
    likelihood, clock = Likelihood.of("", IDENTITY, component), replace(series.clock, dates=None)
    return decomposed(clock, [(likelihood, ())], Calendar.of(series.clock, None), 2 * len(component))
