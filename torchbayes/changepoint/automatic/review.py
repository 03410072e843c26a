"""A second look at the changes of a series that is persistent or seasonal, as its level may well wander.

Lines follow a wandering level only by changing often, and a search that allows for that by discounting its rows
misses sharp steps. So the search's changes and the sharpest steps are all tried again, under noise that may wander.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from torchbayes.changepoint.automatic.parts import Part
from torchbayes.changepoint.models.level_or_line import MIN_SIZE

# A change has prior odds of 1 in this many times N at each row.
RARITY = 3.0
# A wandering level tells where a step is only from about this many rows on either side.
REACH = 3 * MIN_SIZE
# Steps recur if the review adds so many for each turn of the shortest cycle.
RECURRING = 1 / 3
# Among those, one stands out if it is this many times their median size.
OUTSTANDING = 2.5


@dataclass(frozen=True)
class Review:
    changes: Tensor  # (m,)
    log_bayes_factors: Tensor  # (m,)
    reach: Tensor  # (m,) how far from its place each one's position is looked for
    steps: Tensor  # (2, m, d) as `Levels` takes them
    best_rejected: tuple[int, float] | None


def reviewed(parts: Sequence[Part], changes: Tensor, width: int) -> Review:
    review = _reviewed(parts, changes, width)
    # A step that the search missed has partly gone into the season.
    if torch.isin(review.changes, changes).all():
        return review
    learnt = [part.learn_season(part.own(review.changes)) for part in parts]
    return _reviewed(parts, changes, width, review.changes) if any(learnt) else review


def _reviewed(parts: Sequence[Part], changes: Tensor, width: int, *others: Tensor) -> Review:
    rows = len(parts[0].present)
    candidates = torch.cat([changes, *others, *(part.sharpest_steps() for part in parts)]).unique()
    candidates = candidates[(candidates >= MIN_SIZE) & (candidates <= rows - MIN_SIZE)]
    penalty = math.log(RARITY * rows)
    verdicts = [verdict for part in parts for verdict in part.verdicts(candidates, changes, penalty)]
    gains = torch.stack([verdict.gains for verdict in verdicts])
    # One channel may change alone, or each with probability one half.
    together = (gains.logaddexp(gains.new_zeros(())) - math.log(2)).sum(0)
    alone = gains.amax(0) - math.log(len(gains))
    odds = (alone.maximum(together) if len(gains) > 1 else alone) - penalty
    by_row = odds.new_full((1, rows), -math.inf).index_copy_(1, candidates, odds[None])
    kept = (odds > 0) & (odds == max_pool1d(by_row, 2 * MIN_SIZE - 1, 1, MIN_SIZE - 1)[0, candidates])
    kept[1:] &= ~(kept[:-1] & (candidates.diff() < MIN_SIZE))  # ties
    steps = odds.new_full((2, len(candidates), width), math.nan)
    for verdict in verdicts:
        if verdict.steps is not None:
            steps[..., verdict.column] = verdict.steps
    kept[kept.clone()] = ~_holidays(candidates[kept], steps[0, kept], max(part.longest_holiday for part in parts))
    turns = max(season.turns for part in parts for season in part.seasons)
    if kept.sum() - len(changes) > max(turns * RECURRING, 3):
        # They are the series' habit, like pay days that keep no exact beat. Only those that stand out are changes.
        sizes = steps[0].abs()
        kept &= torch.isin(candidates, changes) | (sizes > OUTSTANDING * sizes[kept].nanmedian(0).values).any(1)
    wanders = torch.stack([verdict.wanders for verdict in verdicts]).any(0)
    best = None if kept.any() or not len(odds) else (int(candidates[odds.argmax()]), float(odds.max()))
    return Review(candidates[kept], odds[kept], torch.where(wanders, REACH, rows)[kept], steps[:, kept], best)


def _holidays(changes: Tensor, steps: Tensor, longest: int) -> Tensor:
    """Which changes (m,) are the two ends of a holiday: close, with steps (m, d) that come to nothing together."""
    steps = steps.nan_to_num(0)
    lasting = (steps[:-1] + steps[1:]).abs() > steps[:-1].abs().maximum(steps[1:].abs()) / 2
    pairs = (changes.diff() <= longest) & ~lasting.any(1)
    ends = torch.zeros_like(changes, dtype=torch.bool)
    ends[:-1] |= pairs
    ends[1:] |= pairs
    return ends
