"""Searching for the voices: one more at a time, from many starts, by Viterbi training."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, one_hot, pad

from torchbayes.core.notes import tell
from torchbayes.speech.voices import COUNTING, DISTINCT, LABELLING, Blocks

MOST_SPEAKERS = 20
# A new voice is tried at so many places, on so many blocks. Switches reach their full cost in so many rounds.
STARTS, SEED_BLOCKS, WARMING_ROUNDS = 32, (10, 25), 4
MOST_ROUNDS = 12
PACES = (2 / 3, 1.0, 1.6)  # each divides the cost of a switch
LEAST_OBSERVATIONS = 200  # a short recording counts as so many, or the prior would drown the voices that it must find
# A prior: splitting one voice gains up to so many nats an observation.
SPLIT_GAIN = 0.07
# The voices of a long recording are learnt from so many stretches, of so many blocks.
STRETCHES, STRETCH_BLOCKS = 48, 50
# A long run is decoded in overlapping windows at once. A choice is never felt as far as the margin reaches.
WINDOW, MARGIN = 400, 50


def speakers_of(blocks: Blocks, speakers: int | None) -> Tensor:
    """A label for each block: (blocks,). Exactly so many `speakers`, or as many as are distinct."""
    positions = torch.arange(len(blocks), device=blocks.pauses.device)
    if len(blocks) > STRETCHES * STRETCH_BLOCKS:
        starts = torch.linspace(0, len(blocks) - STRETCH_BLOCKS, STRETCHES, device=positions.device).long()
        positions = (starts[:, None] + positions[:STRETCH_BLOCKS]).flatten().unique()
    if (is_new := ~blocks.are_copies(positions)).sum() >= (speakers or 1):
        positions = positions[is_new]
    sample = blocks.take(positions)
    if speakers is None:
        labels = next(labels for labels, distinctness in contenders(sample) if distinctness > DISTINCT)
    else:
        labels = shared_among(sample.under(LABELLING), speakers)
        if sample.distinctness(labels) <= DISTINCT:
            which = "The two voices" if speakers == 2 else f"Two of the {speakers} voices"
            tell(f"{which} cannot be told apart: they are alike, or one hardly speaks. Check their turns.")
    if len(sample) == len(blocks):
        return labels
    blocks, sample = blocks.under(LABELLING), sample.under(LABELLING)
    voices = int(labels.max()) + 1
    spread = viterbi(blocks.log_likelihoods(sample.totals(labels[None], voices)), blocks.switch_costs(voices))[0]
    return spread if len(spread.unique()) == voices else spread.index_copy(0, positions, labels)


def labellings(blocks: Blocks, most: int) -> Iterator[Tensor]:
    """The best labels (blocks,) for 1, 2, ... voices."""
    labels = torch.zeros_like(blocks.pauses, dtype=torch.int64)
    yield labels
    for voices in range(2, min(most, len(blocks)) + 1):
        tried = _settled(blocks, torch.cat([_seeded(labels, voices), _halved(blocks, labels, voices)]), voices)
        labels = tried[blocks.log_posterior(tried, voices).argmax()]
        yield labels


def shared_among(blocks: Blocks, speakers: int) -> Tensor:
    """The labels (blocks,) at the pace of turns that the evidence prefers.

    A voice that would only split another's speech is taken for someone who hardly speaks, and gets one moment.
    """
    found, prior, scaled = [], blocks.prior, blocks
    if (observations := float(blocks.moments[:, 0, 0].sum())) < LEAST_OBSERVATIONS:
        frames = max(prior.frames_per_observation * observations / LEAST_OBSERVATIONS, 1)
        scaled = blocks.under(replace(prior, frames_per_observation=frames))
    for pace in PACES:
        paced = replace(scaled, prior=replace(scaled.prior, switch_cost=prior.switch_cost / pace))
        path = list(labellings(paced, speakers))
        found.append(([float(paced.log_posterior(each[None], count)) for count, each in enumerate(path, 1)], path))
    heights, path = max(found, key=lambda scored: scored[0][-1])
    least_gain, voices = SPLIT_GAIN * max(observations, LEAST_OBSERVATIONS), speakers
    while voices > 1 and heights[voices - 1] - heights[voices - 2] < least_gain:
        if blocks.under(COUNTING).distinctness(path[voices - 1]) > DISTINCT:
            break
        voices -= 1
    labels = max(found, key=lambda scored: scored[0][voices - 1])[1][voices - 1]
    for count in range(voices + 1, speakers + 1):
        tried = _seeded(labels, count, (1, 1))
        labels = tried[scaled.log_posterior(tried, count).argmax()]
    return labels


def contenders(blocks: Blocks) -> list[tuple[Tensor, float]]:
    """The labels from as many voices as the evidence wants down to one, each with its `distinctness`."""
    found, top = [], -math.inf
    for voices, labels in enumerate(labellings(blocks, MOST_SPEAKERS), 1):
        if (height := float(blocks.log_posterior(labels[None], voices))) <= top:
            break
        found.append((labels, blocks.distinctness(labels)))
        top = height
    return found[::-1]


def _halved(blocks: Blocks, labels: Tensor, voices: int) -> Tensor:
    """(blocks,) -> (k, blocks): the longest voice, cut along its slow principal axes. This finds short turns."""
    is_longest = labels == labels.bincount().argmax()
    sums, halves = blocks.moments[is_longest, 0], []
    for width in (3, 7, 15):
        smooth = avg_pool1d(sums.T, width, 1, width // 2).T
        centred = smooth[:, 1:] - smooth[:, :1] * sums[:, 1:].sum(0) / sums[:, 0].sum()
        halves.append(torch.linalg.svd(centred / smooth[:, :1].sqrt(), full_matrices=False)[0][:, :3].T > 0)
    sides = torch.cat(halves)
    sides = sides[sides.any(1) & ~sides.all(1)]
    tried = labels.repeat(len(sides), 1)
    tried[:, is_longest] = tried[:, is_longest].masked_fill(sides, voices - 1)
    return tried


def _seeded(labels: Tensor, voices: int, seed_blocks: tuple[int, int] = SEED_BLOCKS) -> Tensor:
    """(blocks,) -> (k, blocks), each with a stretch given to the last voice."""
    size = len(labels)
    index = torch.arange(size, device=labels.device)
    lengths = labels.new_tensor(seed_blocks).clamp_max(max(size // (2 * voices), 1)).repeat(STARTS // 2)
    starts = (torch.linspace(0, 1, STARTS, device=labels.device) * (size - lengths)).long()[:, None]
    # Each earlier voice keeps its first block, so that a seed takes nobody's place.
    is_free = index != one_hot(labels).argmax(0)[labels]
    is_seed = (starts <= index) & (index < starts + lengths[:, None]) & is_free
    is_seed = is_seed[is_seed.any(1)] if is_seed.any() else (index == is_free.long().argmax())[None]
    return labels.where(~is_seed, voices - 1)


def _settled(blocks: Blocks, labels: Tensor, voices: int) -> Tensor:
    """Viterbi training of labellings (k, blocks). One stops where its next round would lose a voice."""
    costs = blocks.switch_costs(voices)
    moving = torch.arange(len(labels), device=labels.device)
    for turn in range(1, MOST_ROUNDS + 1):
        before = labels[moving]
        after = viterbi(blocks.log_likelihoods(blocks.totals(before, voices)), costs * min(turn / WARMING_ROUNDS, 1))
        has_all = one_hot(after, voices).any(1).all(1)
        labels[moving[has_all]] = after[has_all]
        moving = moving[has_all & ((after != before).any(1) | (turn < WARMING_ROUNDS))]
        if not len(moving):
            break
    return labels


def viterbi(scores: Tensor, costs: Tensor) -> Tensor:
    """The likeliest run of states.

    Scores (runs, steps, states), and the cost (steps,) of a switch on entering each step -> states (runs, steps).
    """
    steps = len(costs)
    if steps <= WINDOW + 2 * MARGIN:
        return _decode(scores, costs)
    ends = MARGIN, MARGIN + -steps % WINDOW
    width = WINDOW + 2 * MARGIN
    windows = pad(scores, (0, 0, *ends)).unfold(1, width, WINDOW).mT
    states = _decode(windows, pad(costs, ends).unfold(0, width, WINDOW))
    return states[..., MARGIN:-MARGIN].flatten(1)[:, :steps]


def _decode(scores: Tensor, costs: Tensor) -> Tensor:
    """(..., steps, states), (..., steps) -> (..., steps)."""
    totals, history = scores[..., 0, :], []
    for step in range(1, scores.shape[-2]):
        best, leader = totals.max(-1, keepdim=True)
        by_switching = best - costs[..., step, None]
        history.append((totals >= by_switching, leader))
        totals = totals.maximum(by_switching) + scores[..., step, :]
    path = [totals.argmax(-1, keepdim=True)]
    for stays, leader in reversed(history):
        path.append(path[-1].where(stays.gather(-1, path[-1]), leader))
    return torch.cat(path[::-1], dim=-1)
