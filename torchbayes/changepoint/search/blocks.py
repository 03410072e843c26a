"""The series in blocks of rows, with all that the dynamic programme needs of a block and can know ahead."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.search.starts import EXPIRY
from torchbayes.core.chunks import chunk_rows, row_chunks
from torchbayes.core.devices import is_accelerator
from torchbayes.core.progress import tracked


@dataclass(frozen=True)
class Block:
    """Rows [first, first + B). Its stops are first + 1 ... first + B, and its starts are the same positions."""

    first: int
    stops: Tensor  # (B, 1) float64
    inner: Tensor  # (B, B) the score to the block's stop i from its start j; -inf if that is too short
    anchor: Tensor  # (d, 1, 1) the row before the block, which every earlier start's segment holds
    prefix: Tensor  # (terms, B, 1) sums from `first` to each stop, about the anchor
    starts: Tensor  # (3 + terms, B) the block's own starts, with sums to its end about its last row
    step: Tensor  # (d, 1) the anchor less that last row


def block_size(scoring: Scoring) -> int:
    """Larger blocks spread the cost of each call; smaller ones waste less on the empty half of `inner`."""
    if is_accelerator(scoring.values.device):
        return 256
    return 128 if scoring.term_count <= 9 and scoring.rows > 1_000 else 64


def blocks(scoring: Scoring, min_size: int, label: str | None) -> Iterator[Block]:
    size = min(block_size(scoring), scoring.rows)
    device = scoring.values.device
    span = size * chunk_rows(size * scoring.term_count, device)
    whole = scoring.rows - scoring.rows % size
    spans = [(first, min(first + span, whole), size) for first in range(0, whole, span)]
    spans += [(whole, scoring.rows, scoring.rows - whole)] if whole < scoring.rows else []
    every_block = (block for first, stop, rows in spans for block in _span(scoring, min_size, first, stop, rows))
    return (block for _, block in zip(tracked(range(0, scoring.rows, size), label), every_block, strict=True))


def _span(scoring: Scoring, min_size: int, first: int, stop: int, size: int) -> Iterator[Block]:
    """The blocks of rows [first, stop), prepared together."""
    values = scoring.values[:, first:stop].unflatten(1, (-1, size))  # (d, blocks, B)
    stops = torch.arange(first + 1, stop + 1, dtype=torch.float64, device=values.device).view(-1, size)
    anchors = scoring.anchor(scoring.values[:, (stops[:, :1].long() - 2).clamp_min(0)])
    last_rows = scoring.anchor(values[..., -1:])
    prefix = scoring.terms(values - anchors).cumsum_(-1)
    suffix = pad(scoring.terms(values[..., 1:] - last_rows), (0, 1)).flip(-1).cumsum_(-1).flip(-1)
    starts = torch.cat([stops.expand(3, -1, -1), suffix])
    starts[EXPIRY] = torch.inf
    by_block = (part.unbind(1) for part in (anchors[..., None], prefix[..., None], starts, anchors - last_rows))
    for index, parts in enumerate(zip(stops[..., None], _inner(scoring, min_size, values), *by_block, strict=True)):
        yield Block(first + index * size, *parts)


def _inner(scoring: Scoring, min_size: int, values: Tensor) -> Iterator[Tensor]:
    """(d, blocks, B) -> for each block, the score from each of its starts to each of its stops (B, B)."""
    size = values.shape[-1]
    offsets = torch.arange(size, dtype=values.dtype, device=values.device)
    lengths = offsets - offsets[:, None]
    inside, count = (lengths > 0).double(), lengths.clamp_min(1)
    too_short = torch.zeros_like(lengths).masked_fill_(lengths < min_size, -torch.inf)
    first_rows = scoring.anchor(values.roll(-1, -1)[..., None])  # start j is the position after row j
    for chunk in row_chunks(values.shape[1], size * size * scoring.term_count, values.device):
        sums = scoring.terms((values[:, chunk, None] - first_rows[:, chunk]).mul_(inside)).cumsum_(-1)
        yield from scoring.score(count, sums, first_rows[:, chunk]).add_(too_short).mT
