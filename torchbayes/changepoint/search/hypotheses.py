"""Scores of given hypotheses: any one, or every single change in many stretches at once."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.scoring import Scoring
from torchbayes.core.devices import chunk_rows, row_chunks


def prefix_scores(scoring: Scoring, values: Tensor) -> Tensor:
    """The score of the first 1, 2, ... n rows as one segment: (d, ..., n) -> (..., n)."""
    rows = values.shape[-1]
    anchor = scoring.anchor(values[..., :1])
    scores, carried = [], None
    for chunk in row_chunks(rows, scoring.term_count * anchor[0].numel(), values.device, least=2048):
        sums = scoring.terms(values[..., chunk] - anchor).cumsum_(-1)
        if carried is not None:
            sums += carried
        carried = sums[..., -1:].clone()
        count = torch.arange(chunk.start + 1, chunk.stop + 1, dtype=values.dtype, device=values.device)
        scores.append(scoring.score(count, sums, anchor))
    return scores[0] if len(scores) == 1 else torch.cat(scores, dim=-1)


def split_scores(scoring: Scoring, values: Tensor, min_size: int) -> Tensor:
    """The two segments' scores for a change at each row, unpenalised; [0] is no change: (d, ..., n) -> (..., n)."""
    before = prefix_scores(scoring, values)
    scores = prefix_scores(scoring, values.flip(-1)).flip(-1)
    scores[..., 1:] += before[..., :-1]
    scores[..., 1:min_size] = -torch.inf
    scores[..., max(values.shape[-1] - min_size + 1, 1) :] = -torch.inf
    return scores


def hypothesis_score(scoring: Scoring, changepoints: Tensor) -> Tensor:
    """The score of these changes (m,): (...)."""
    bounds = with_ends(changepoints, scoring.rows)
    anchors = scoring.anchor(scoring.values[..., bounds[:-1]])
    lengths = bounds.diff()
    segment = torch.repeat_interleave(lengths.int())
    sums = scoring.terms(anchors - anchors)
    for chunk in row_chunks(scoring.rows, sums[..., 0].numel(), sums.device, least=256):
        owners = segment[chunk].long().expand(*sums.shape[:-1], -1)
        deviations = scoring.values[..., chunk] - anchors.gather(-1, owners[: len(anchors)])
        sums.scatter_add_(-1, owners, scoring.terms(deviations))
    by_segment = scoring.score(lengths.double(), sums, anchors)
    return scoring.baseline + by_segment.sum(-1) - len(changepoints) * scoring.penalty


def with_ends(changepoints: Tensor, rows: int) -> Tensor:
    """(m,) -> (m + 2,): 0, the changes, and the number of rows."""
    return pad(pad(changepoints, (1, 0)), (0, 1), value=rows)


class Splitter:
    """Tries every single change in many stretches of one series, whatever their lengths."""

    def __init__(self, scoring: Scoring, min_size: int) -> None:
        self.scoring, self.min_size = scoring, min_size

    @cached_property
    def _backwards(self) -> Tensor:
        return self.scoring.values.flip(-1)

    def gains(self, starts: Tensor, stops: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Which stretches (k,), and what a change `min_size` + j rows into each adds, unpenalised (k, j).

        Stretches of about one length go together. Those too short for a change are left out.
        """
        lengths, order = (stops - starts).sort(descending=True)
        listed, first = lengths.tolist(), 0
        while first < len(listed) and listed[first] >= 2 * self.min_size:
            longest = listed[first]
            alike = int((lengths >= max(0.76 * longest - 4, 2 * self.min_size)).sum())
            last = min(alike, first + chunk_rows(longest * self.scoring.term_count, lengths.device))
            which = order[first:last]
            yield which, self._gains(starts[which], lengths[first:last, None], longest)
            first = last

    def best(self, starts: Tensor, stops: Tensor) -> tuple[Tensor, Tensor]:
        """The best change in each stretch, and its gain, which is -inf if there is no room: (k,), (k,)."""
        rows = starts + self.min_size
        gains = self.scoring.values.new_full(starts.shape, -torch.inf)
        for which, curves in self.gains(starts, stops):
            gains[which], offsets = curves.max(1)
            rows[which] += offsets
        return rows, gains

    def at(self, starts: Tensor, rows: Tensor, stops: Tensor) -> Tensor:
        """The gain of a change at one given row of each stretch: (k,)."""
        gains = self.scoring.values.new_full(starts.shape, -torch.inf)
        for which, curves in self.gains(starts, stops):
            gains[which] = curves.gather(1, (rows - starts - self.min_size)[which, None])[:, 0]
        return gains

    def _gains(self, starts: Tensor, lengths: Tensor, longest: int) -> Tensor:
        windows = _windows(self.scoring.values, starts, longest)
        least = self.min_size
        positions = torch.arange(least, longest - least + 1, device=starts.device)
        if (gains := self.scoring.split_gains(windows, lengths)) is not None:
            return gains[:, least - 1 : longest - least].masked_fill_(positions > lengths - least, -torch.inf)
        before = prefix_scores(self.scoring, windows)
        from_the_end = self.scoring.rows - starts - lengths[:, 0]
        after = prefix_scores(self.scoring, _windows(self._backwards, from_the_end, longest))
        whole = before.gather(1, lengths - 1)
        after[:, : least - 1] = -torch.inf
        after = pad(after, (1, 0), value=-torch.inf)
        after = after.gather(1, (lengths - positions).clamp_min_(0))
        return after.add_(before[:, least - 1 : longest - least]).sub_(whole)


def _windows(values: Tensor, starts: Tensor, length: int) -> Tensor:
    """(d, N) -> (d, k, length), a copy. Past the end, the last row repeats."""
    rows = values.shape[1]
    windows = values.unfold(1, length, 1)[:, starts.clamp_max(rows - length)]
    late = (starts > rows - length).nonzero()[:, 0]
    if len(late):
        index = starts[late, None] + torch.arange(length, device=starts.device)
        windows[:, late] = values[:, index.clamp_max(rows - 1)]
    return windows
