"""Scores of given hypotheses: any one, or every single change in many stretches at once."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.costs import Cost
from torchbayes.core.chunks import chunk_rows, row_chunks


def prefix_scores(cost: Cost, values: Tensor) -> Tensor:
    """The score of the first 1, 2, ... n rows as one segment: (d, ..., n) -> (..., n)."""
    rows, anchor = values.shape[-1], values[..., :1]
    scores, carried = [], None
    for chunk in row_chunks(rows, cost.term_count * anchor[0].numel(), values.device, least=2048):
        sums = cost.terms(values[..., chunk] - anchor).cumsum_(-1)
        if carried is not None:
            sums += carried
        carried = sums[..., -1:].clone()
        count = torch.arange(chunk.start + 1, chunk.stop + 1, dtype=values.dtype, device=values.device)
        scores.append(cost.score(count, sums, anchor))
    return scores[0] if len(scores) == 1 else torch.cat(scores, dim=-1)


def split_scores(cost: Cost, values: Tensor, min_size: int) -> Tensor:
    """The two segments' scores for a change at each row, unpriced; [0] is no change: (d, ..., n) -> (..., n)."""
    before, scores = prefix_scores(cost, values), prefix_scores(cost, values.flip(-1)).flip(-1)
    scores[..., 1:] += before[..., :-1]
    scores[..., 1:min_size] = -torch.inf
    scores[..., max(values.shape[-1] - min_size + 1, 1) :] = -torch.inf
    return scores


def hypothesis_score(cost: Cost, changepoints: Tensor) -> Tensor:
    """The score of these changes (m,): (...)."""
    bounds = with_ends(changepoints, cost.rows)
    anchors, lengths = cost.values[..., bounds[:-1]], bounds.diff()
    segment = torch.repeat_interleave(lengths.int())
    sums = cost.terms(anchors - anchors)
    for chunk in row_chunks(cost.rows, sums[..., 0].numel(), sums.device, least=256):
        owners = segment[chunk].long().expand(*sums.shape[:-1], -1)
        sums.scatter_add_(-1, owners, cost.terms(cost.values[..., chunk] - anchors.gather(-1, owners[: len(anchors)])))
    return cost.baseline + cost.score(lengths.double(), sums, anchors).sum(-1) - len(changepoints) * cost.price


def with_ends(changepoints: Tensor, rows: int) -> Tensor:
    """(m,) -> (m + 2,): 0, the changes, and the number of rows."""
    return pad(pad(changepoints, (1, 0)), (0, 1), value=rows)


class Splitter:
    """Tries every single change in many stretches of one series, whatever their lengths."""

    def __init__(self, cost: Cost, min_size: int) -> None:
        self.cost, self.min_size = cost, min_size
        # The series and its mirror image: a window may run past either end of the first without a check.
        self._mirrored = torch.cat(
            [cost.values, cost.values.flip(-1), cost.values[:, :1].expand(-1, cost.rows // 3 + 8)], dim=1
        )

    def gains(self, starts: Tensor, stops: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Which stretches (k,), and what a change `min_size` + j rows into each adds, unpriced (k, j).

        Stretches of about one length go together. Those too short for a change are left out.
        """
        lengths, order = (stops - starts).sort(descending=True)
        listed, first = lengths.tolist(), 0
        while first < len(listed) and listed[first] >= 2 * self.min_size:
            longest = listed[first]
            alike = int((lengths >= max(0.76 * longest - 4, 2 * self.min_size)).sum())
            last = min(alike, first + chunk_rows(longest * self.cost.term_count, lengths.device))
            which = order[first:last]
            yield which, self._gains(starts[which], lengths[first:last, None], longest)
            first = last

    def best(self, starts: Tensor, stops: Tensor) -> tuple[Tensor, Tensor]:
        """The best change in each stretch, and its gain, which is -inf if there is no room: (k,), (k,)."""
        rows, gains = starts + self.min_size, self.cost.values.new_full(starts.shape, -torch.inf)
        for which, curves in self.gains(starts, stops):
            gains[which], offsets = curves.max(1)
            rows[which] += offsets
        return rows, gains

    def at(self, starts: Tensor, rows: Tensor, stops: Tensor) -> Tensor:
        """The gain of a change at one given row of each stretch: (k,)."""
        gains = self.cost.values.new_full(starts.shape, -torch.inf)
        for which, curves in self.gains(starts, stops):
            gains[which] = curves.gather(1, (rows - starts - self.min_size)[which, None])[:, 0]
        return gains

    def _gains(self, starts: Tensor, lengths: Tensor, longest: int) -> Tensor:
        windows, least = self._mirrored.unfold(1, longest, 1), self.min_size
        before = prefix_scores(self.cost, windows[:, starts])
        after = prefix_scores(self.cost, windows[:, 2 * self.cost.rows - starts - lengths[:, 0]])
        whole = before.gather(1, lengths - 1)
        after[:, : least - 1] = -torch.inf
        after = pad(after, (1, 0), value=-torch.inf)
        remaining = (lengths - torch.arange(least, longest - least + 1, device=starts.device)).clamp_min_(0)
        return after.gather(1, remaining).add_(before[:, least - 1 : longest - least]).sub_(whole)
