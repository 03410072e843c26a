"""Giving each short block of speech to a speaker, and refitting the speakers until the blocks settle.

Each speaker has a mean, and all share one covariance. A covariance of one's own would follow what is said more than
who says it.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from torchbayes.speech.activity import pauses_before
from torchbayes.speech.viterbi import viterbi

BLOCK, SHORT_PAUSE = 10, 10  # frames
PRIOR_FRAMES = 80  # what the prior on a speaker's mean is worth
# A switch costs SWITCH + NAMING log(other speakers), and less at a pause. Both are large because frames overlap.
SWITCH, PAUSE_WEIGHT, NAMING, MOST_NAMED = 30.0, 3.0, 75.0, 3
# A new speaker is tried at so many places, on so many blocks; switches reach their full cost in so many rounds.
STARTS, SEED_BLOCKS, WARMING_ROUNDS = 32, 10, 5
MOST_ROUNDS = 20


@dataclass(frozen=True)
class Blocks:
    owners: Tensor  # (spoken,) the block of each frame
    counts: Tensor  # (blocks,)
    sums: Tensor  # (blocks, d) of frames that are centred and whitened over the whole recording
    pauses: Tensor  # (blocks,) silent frames before each

    @classmethod
    def of(cls, values: Tensor, spoken: Tensor) -> "Blocks":
        """From the cepstra (spoken, d) of the frames at these positions. No block spans a pause."""
        centred = values - values.mean(0)
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
        varies = variances > 1e-9 * variances[-1]
        whitened = centred @ (axes[:, varies] / variances[varies].sqrt())
        pauses = pauses_before(spoken)
        index = torch.arange(len(spoken), device=spoken.device)
        is_first = (index - index.where(pauses >= SHORT_PAUSE, 0).cummax(0).values) % BLOCK == 0
        owners = is_first.cumsum(0) - 1
        counts = owners.bincount().double()
        sums = whitened.new_zeros(len(counts), whitened.shape[1]).index_add_(0, owners, whitened)
        return cls(owners, counts, sums, pauses[is_first].double())

    def first_frames(self) -> Tensor:
        return (self.counts.cumsum(0) - self.counts).long()

    def switch_costs(self, speakers: int) -> Tensor:
        """(blocks,)."""
        others = min(max(speakers - 1, 1), MOST_NAMED)
        pauses = torch.log1p(self.pauses / SHORT_PAUSE)
        return SWITCH / (1 + PAUSE_WEIGHT * pauses) + NAMING * math.log(others) / (1 + pauses)

    def fit(self, labels: Tensor, speakers: int) -> tuple[Tensor, Tensor]:
        """Of labellings (k, blocks): each block's score for each speaker (k, blocks, speakers), and their own (k,)."""
        indicators = one_hot(labels, speakers).mT.double()
        frames = len(self.owners)
        sums = indicators @ self.sums
        means = sums / (indicators @ self.counts + PRIOR_FRAMES)[..., None]
        covariance = torch.eye(sums.shape[-1], dtype=sums.dtype, device=sums.device) - sums.mT @ means / frames
        weights = torch.linalg.solve(covariance, means.mT)
        scores = self.sums @ weights - self.counts[:, None] * (means.mT * weights).sum(1, keepdim=True) / 2
        switches = (labels.diff() != 0).double() @ self.switch_costs(speakers)[1:]
        return scores, -frames / 2 * covariance.logdet() - switches


def reassigned(blocks: Blocks, labels: Tensor) -> Tensor:
    """(blocks,) -> (blocks,), numbered from 0. A speaker who keeps no block is gone."""
    for _ in range(MOST_ROUNDS):
        names, before = labels.unique(return_inverse=True)
        labels = viterbi(blocks.fit(before[None], len(names))[0], blocks.switch_costs(len(names)))[0]
        if torch.equal(labels, before):
            break
    return labels.unique(return_inverse=True)[1]


def exactly(blocks: Blocks, speakers: int, labels: Tensor) -> Tensor:
    """The better of two ways to so many speakers: from these labels (blocks,), of no more, and from one speaker."""
    starts = [labels, torch.zeros_like(labels)] if labels.any() else [labels]
    for index, start in enumerate(starts):
        for count in range(int(start.max()) + 2, speakers + 1):
            starts[index] = _with_one_more(blocks, starts[index], count)
    return starts[int(blocks.fit(torch.stack(starts), speakers)[1].argmax())]


def _with_one_more(blocks: Blocks, labels: Tensor, speakers: int) -> Tensor:
    size = len(labels)
    index = torch.arange(len(labels), device=labels.device)
    seed = min(SEED_BLOCKS, max(size // (2 * speakers), 1))
    starts = torch.linspace(0, size - seed, STARTS, device=labels.device).long().unique()[:, None]
    # Each earlier speaker keeps their first block, so that a seed takes nobody's place.
    is_free = index != one_hot(labels).argmax(0)[labels]
    is_seed = (starts <= index) & (index < starts + seed) & is_free
    is_seed = is_seed[is_seed.any(1)] if is_seed.any() else (index == is_free.long().argmax())[None]
    tried = labels.where(~is_seed, speakers - 1)
    tried, scores = _settled(blocks, tried, speakers)
    return tried[scores.argmax()]


def _settled(blocks: Blocks, labels: Tensor, speakers: int) -> tuple[Tensor, Tensor]:
    """Labellings (k, blocks) and their scores (k,). One stops where its next round would lose a speaker."""
    costs = blocks.switch_costs(speakers)
    moving = torch.arange(len(labels), device=labels.device)
    for turn in range(1, MOST_ROUNDS + 1):
        before = labels[moving]
        after = viterbi(blocks.fit(before, speakers)[0], costs * min(turn / WARMING_ROUNDS, 1))
        has_all = one_hot(after, speakers).any(1).all(1)
        labels[moving[has_all]] = after[has_all]
        moving = moving[has_all & ((after != before).any(1) | (turn < WARMING_ROUNDS))]
        if not len(moving):
            break
    return labels, blocks.fit(labels, speakers)[1]
