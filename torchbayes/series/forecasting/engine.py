"""From series that end in the rows to come, to their forecasts: in batches of channels, over the ranks and cores."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.core.jobs import shared_out
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.series import Series
from torchbayes.series.forecasting.batches import Bounds, Channel, ChannelBatch
from torchbayes.series.forecasting.errors import distribution, pooled
from torchbayes.series.forecasting.members import every_member
from torchbayes.series.forecasting.paths import ordered_draws, quantiles_of
from torchbayes.series.forecasting.pretrained import averaged_with, loaded


class Settings(NamedTuple):
    level: float = 0.95
    bounds: Bounds = (None, None)
    pretrained: str | None = None


def predicted(
    each: Mapping[Any, tuple[Series, int]], settings: Settings, ranks: Ranks = ALONE
) -> tuple[dict[Any, dict[str, Any]], dict[Any, str]]:
    """For each series, `_of_batch` of so many last rows, with an entry for each channel; and why any other failed."""
    channels, failed = shared_out(partial(_channels, settings.bounds), each, ALONE, on_cpu=False)
    alike = defaultdict[Any, list[Any]](list)
    for name, every in channels.items():
        for column, channel in enumerate(every):
            alike[channel.kind, each[name][1]].append((name, column))
    # Cells: channels times the forecasts that a candidate makes of each.
    parts = [
        tuple(units[at : at + size])
        for (_, horizon), units in alike.items()
        for size in [6_000 // (500 + horizon) + 1]
        for at in range(0, len(units), size)
    ]
    found, device = dict[Any, Any](), next((series.values.device for series, _ in each.values()), torch.device("cpu"))
    on_cpu = not (settings.pretrained and loaded(settings.pretrained, device)) and device.type == "cpu"
    for _ in ("together", "alone, if their batch failed"):
        batches = {
            part: (ChannelBatch.of([channels[name][at] for name, at in part]), each[part[0][0]][1]) for part in parts
        }
        done, causes = shared_out(partial(_of_batch, settings), batches, ranks, on_cpu=on_cpu)
        found |= {
            unit: {key: done[part][key][at] for key in done[part]} for part in done for at, unit in enumerate(part)
        }
        parts = [(unit,) for part in causes for unit in part]
    failed |= {part[0][0]: cause for part, cause in causes.items()}
    return {
        name: {key: torch.stack([found[name, at][key] for at in range(len(every))]) for key in found[name, 0]}
        | {"channels": every}
        for name, every in channels.items()
        if name not in failed
    }, failed


def _channels(bounds: Bounds, asked: tuple[Series, int]) -> list[Channel]:
    return [Channel.of(asked[0], column, bounds) for column in range(asked[0].values.shape[1])]


@torch.no_grad()
def _of_batch(settings: Settings, asked: tuple[ChannelBatch, int]) -> dict[str, Tensor]:
    """A `Distribution` of amounts; their mean, low and high (B, h); and what is to be told of them."""
    batch, last = asked[0], slice(-asked[1], None)
    pool = pooled(batch, every_member(batch))
    found, exposure = distribution(batch, pool), batch.exposure[:, last].nan_to_num(0)
    knots = averaged_with(settings.pretrained, batch, found.knots) if settings.pretrained else found.knots
    knots = (knots[:, last] * batch.units[..., None]).sort(2).values
    knots = knots.clamp(*(batch.bounds * batch.units).T[..., None, None]) * exposure[..., None]
    if settings.bounds != (None, None):
        knots = knots.clamp(*settings.bounds)
    if not knots.isfinite().all():
        raise InputError("Its values or its covariates are too large for the forecast to be a number.")
    is_whole = batch.is_whole & all(math.isinf(each) or each % 1 == 0 for each in settings.bounds if each)
    draws = ordered_draws(knots, is_whole)
    low, high = quantiles_of(draws, [(1 - settings.level) / 2, (1 + settings.level) / 2], are_ordered=True)
    to_come = (
        pool.forecasts[:, batch.trials :].view(len(knots), -1, batch.horizon)[..., last]
        * (exposure * batch.units)[:, None]
    )
    added = {name: (to_come[:, 0] - to_come[:, at]).sum(1) for at, name in enumerate(batch.without) if name}
    return {
        **found._replace(knots=knots, passing=found.passing[:, last], lasting=found.lasting[:, last])._asdict(),
        **{"is_whole": is_whole, "mean": draws.mean(2), "low": low, "high": high, "cycles": pool.cycles},
        **added,
    }
