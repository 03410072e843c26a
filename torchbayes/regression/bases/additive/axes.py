"""Where each number lies along its column: on a line that wild values cannot stretch, and on an axis for curves."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.bounds import TINY
from torchbayes.core.state import Stateful
from torchbayes.kernels.dispatch import call_twin, has_twins

QUANTILES = 65
FEW_ROWS = 16  # for which the twins are quicker than torch
# A column's widest gaps between neighbouring values, one for every 8 different values and at most 5, are cut to half
# of what its other gaps sum to. So a wild value lies just beyond the others.
WIDEST, VALUES_PER_CUT, CUT_TO = 5, 8, 0.5
# The line goes on beyond the training values for this share of their range, and is level from there.
REACH = 0.5


class Axes(Stateful):
    """Piecewise linear maps of d columns. Each takes the training range to [0, 1]."""

    knots: Tensor  # (d, k) rising values of the column
    lines: Tensor  # (d, k) the same, with the widest gaps cut
    places: Tensor  # (d, k) halfway between that and the rank, so that curves can bend where rows crowd
    lengths: Tensor  # (d,) the range in the column's units, with the widest gaps cut

    def __init__(self) -> None:
        super().__init__(**dict.fromkeys(("knots", "lines", "places", "lengths"), torch.float64))

    def learn(self, columns: Tensor, counts: Tensor) -> Tensor:
        """From columns (d, n) with NaN for a gap, and rows' weights (n,). Returns how many values each has: (d,)."""
        values, order = columns.contiguous().nan_to_num(torch.inf, posinf=torch.inf).sort(1)
        known = values.isfinite()
        cumulative = (counts[order] * known).cumsum(1)
        values = values.where(known, values.gather(1, (known.sum(1, keepdim=True) - 1).clamp_min(0)))
        values = values.where(values.isfinite(), 0.0)
        gaps = values.diff(dim=1)
        distinct = (gaps > 0).sum(1) + 1

        widest = gaps.topk(min(WIDEST, gaps.shape[1]), dim=1)
        cut = torch.arange(widest.indices.shape[1], device=gaps.device) < (distinct // VALUES_PER_CUT)[:, None]
        limit = CUT_TO * gaps.scatter(1, widest.indices, widest.values * ~cut).sum(1, keepdim=True)
        lines = pad(gaps.where(~cut.any(1, keepdim=True), gaps.minimum(limit)).cumsum(1), (1, 0))

        steps = torch.linspace(0, 1, QUANTILES, dtype=values.dtype, device=values.device)
        quantiles = torch.searchsorted(cumulative, cumulative[:, -1:] * steps)
        chosen = torch.cat([quantiles, widest.indices, widest.indices + 1], dim=1).clamp_max(values.shape[1] - 1)
        chosen = chosen.sort(1).values
        self.knots = values.gather(1, chosen)
        self.lengths = lines[:, -1].where(distinct > 1, 1.0)
        below, through = (torch.searchsorted(values, self.knots, right=right) for right in (False, True))
        cumulative = pad(cumulative, (1, 0))
        ranks = cumulative.gather(1, below) + cumulative.gather(1, through)
        ranks = (ranks - ranks[:, :1]) / (ranks[:, -1:] - ranks[:, :1]).clamp_min(TINY)
        self.lines = lines.gather(1, chosen) / self.lengths[:, None]
        self.places = (self.lines + ranks) / 2
        return distinct

    def forward(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """(d, n) -> the lines and the places, (d, n) each, which keep any NaN."""
        if has_twins(columns) and columns.shape[1] <= FEW_ROWS:
            found = columns.new_empty(2, *columns.shape)
            call_twin("place_numbers", columns, self.knots, self.lines, self.places, self.lengths, REACH, found)
            return found[0], found[1]
        within = columns.clamp(self.knots[:, :1], self.knots[:, -1:]).contiguous()
        upper = torch.searchsorted(self.knots, within, right=True).clamp(1, self.knots.shape[1] - 1)
        low = self.knots.gather(1, upper - 1)
        high = self.knots.gather(1, upper)
        share = (within - low) / (high - low).where(high > low, 1.0)
        lines, places = (at.gather(1, upper - 1).lerp(at.gather(1, upper), share) for at in (self.lines, self.places))
        return lines + self.beyond(columns).clamp(-REACH, REACH), places

    def beyond(self, columns: Tensor) -> Tensor:
        """How far each value lies outside the training range, as a signed share of it: (d, n) -> (d, n)."""
        return (columns - columns.clamp(self.knots[:, :1], self.knots[:, -1:])) / self.lengths[:, None]
