"""python -m benchmarks.demand: forecasts of panels of real demand, of their totals, and of very many series."""

import time
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import torch

import torchbayes as tb
from benchmarks.harness import SHARED, isolated, main, peak_megabytes, report, report_speed

DECILES = np.arange(1, 10) / 10
SEASONS = {"car_parts": 12, "daily": 7, "hourly": 24, "jewellery": 52, "patients": 12, "retail_months": 12}
SEASONS |= {"transformers": 24, "weekly": 52, "yearly": 1}


@cache
def _panels() -> dict[str, pd.DataFrame]:
    return {name: pd.read_parquet(SHARED / f"demand/{name}.parquet") for name in SEASONS}


def _forecasts(panel: pd.DataFrame, **settings: Any) -> Iterator[tuple[pd.DataFrame, tb.Forecast]]:
    """Each series has its own future, so only those that end together are asked at once."""
    is_past = panel.split == "train"
    horizon, ends = (
        int((~is_past).sum() / panel.series.nunique()),
        panel.time.where(is_past).groupby(panel.series).transform("max"),
    )
    for _, rows in panel[["series", "time"]].assign(y=panel.y.where(is_past)).groupby(ends):
        for name, ahead in tb.forecast(rows, horizon, by="series", **settings).items():
            yield panel[panel.series == name], ahead


def _scores(series: pd.DataFrame, ahead: tb.Forecast) -> dict[str, float]:
    past, future = (series.y[series.split == part].to_numpy() for part in ("train", "test"))
    changes, misses = (
        past[series.lag.iloc[0] :] - past[: -series.lag.iloc[0]],
        future - ahead.quantile(DECILES)[..., 0].numpy(),
    )
    mean, low, high = (each[:, 0].numpy() for each in (ahead.mean, ahead.low, ahead.high))
    pinball = np.maximum(DECILES[:, None] * misses, (DECILES[:, None] - 1) * misses)
    _, least, most = ahead.total()
    return {
        "quantile": 2 * pinball.mean() / np.abs(changes).mean() if changes.any() else np.nan,
        "squared": np.sqrt(np.mean((future - mean) ** 2) / np.mean(changes**2)) if changes.any() else np.nan,
        "coverage": np.mean((low <= future) & (future <= high)),
        "total": float(least) <= future.sum() <= float(most),
    }


def _by_panel(**settings: Any) -> tuple[pd.DataFrame, pd.DataFrame, "pd.Series[float]"]:
    """Our scores, the peers', and our two losses over the seasonal naive forecast's."""
    ours = pd.DataFrame(
        {
            name: pd.DataFrame(_scores(*each) for each in _forecasts(panel, **settings)).mean()
            for name, panel in _panels().items()
        }
    ).T
    peers, losses = pd.read_csv(SHARED / "demand/peers.csv", index_col=["model", "panel"]), ["quantile", "squared"]
    return ours, peers, (ours[losses] / peers.xs("seasonal_naive")[losses]).prod() ** (1 / len(ours))


def panels(device: torch.device) -> None:
    ours, peers, losses = _by_panel()
    for name, target in (("quantile", 0.63), ("squared", 0.72)):
        theirs = (peers[name].unstack("model").div(peers.xs("seasonal_naive")[name], axis=0)).prod() ** (1 / len(ours))
        measured = f"{losses[name]:.3f}; Chronos-2 {theirs.chronos_2:.3f}, MSTL {theirs.mstl:.3f}"
        report(f"nine panels, {name} loss", measured, f"{target}", bool(losses[name] <= target))
    losses_of = pd.DataFrame(peers["quantile"].unstack("model"))
    for name, peer, target in (
        ("AutoETS or MSTL", losses_of[["auto_ets", "mstl"]].min(axis=1), 1.03),
        ("Chronos-2", losses_of.chronos_2, 1.12),
    ):
        ratios = ours["quantile"] / peer
        report(
            f"the worst panel beside {name}",
            f"{ratios.max():.3f} ({ratios.idxmax()})",
            f"{target}",
            bool(ratios.max() <= target),
        )
    held, totals = ours.coverage, ours.total
    is_met = 0.93 <= held.mean() <= 0.97 and held.min() >= 0.88
    report("coverage", f"{held.mean():.1%}; at least {held.min():.1%} on each", "93% to 97%; 88%", bool(is_met))
    report(
        "coverage of the horizon's total",
        f"{totals.mean():.1%}; at least {totals.min():.1%} on each",
        "90%",
        bool(totals.mean() >= 0.9),
    )


def pretrained(device: torch.device) -> None:
    _, _, losses = _by_panel(pretrained="amazon/chronos-2")
    report("with Chronos-2, quantile loss", f"{losses['quantile']:.3f}", "0.605", bool(losses["quantile"] <= 0.605))


def totals(device: torch.device) -> None:
    table, held = pd.read_csv(SHARED.parent / "cases/forecasts/texas_plan.csv", parse_dates=["month"]), []
    for origin in pd.date_range("2004", "2013-08", freq="5MS"):
        future = table[table.month.between(origin, origin + pd.DateOffset(months=11))].pivot(
            index="month", columns="city"
        )
        future = future.droplevel(0, axis=1).dropna(axis=1)  # only the cities that are known then
        past = table[(table.month < origin) & table.city.isin(future.columns)]
        total = tb.forecast(past, 12, by="city", totals=True).total
        actual = torch.tensor(future[past.city.unique()].sum(axis=1).to_numpy())
        _, least, most = total.total()
        held.append(
            (
                ((total.low[:, 0] <= actual) & (actual <= total.high[:, 0])).double().mean(),
                float(least <= actual.sum() <= most),
            )
        )
    months, years = np.mean(held, axis=0)
    measured = f"{months:.1%} of months, and {years:.1%} of years, from {len(held)} origins"
    report("texas_plan.csv, coverage of all the cities' total", measured, "90%", bool(min(months, years) >= 0.9))


def _auto_ets(table: pd.DataFrame, horizon: int, season: int) -> tuple[float, Any]:
    """The seconds on all the cores, and the means."""
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    rows = pd.DataFrame({"unique_id": table.series, "ds": table.groupby("series").cumcount(), "y": table.y})
    start = time.perf_counter()
    found = StatsForecast([AutoETS(season_length=season)], 1, n_jobs=-1).forecast(horizon, rows, level=[95])
    return time.perf_counter() - start, found.AutoETS.to_numpy()


def speed(device: torch.device) -> None:
    list(_forecasts(_panels()["patients"]))  # each loads its compiled code
    _auto_ets(_panels()["yearly"], 6, 1)
    start = time.perf_counter()
    horizons = {name: max(len(ahead.mean) for _, ahead in _forecasts(panel)) for name, panel in _panels().items()}
    ours = time.perf_counter() - start
    theirs = sum(
        _auto_ets(panel[panel.split == "train"], horizons[name], SEASONS[name])[0] for name, panel in _panels().items()
    )
    report_speed("nine panels, AutoETS", ours, theirs, 5, True, "the losses are above")


def _monthly(count: int) -> tuple[pd.DataFrame, Any]:
    """Counts with a season and a wandering level: 60 months of each, and the next 12."""
    draw, months = np.random.default_rng(0), np.arange(72)
    seasons = draw.uniform(0, 0.4, (10_000, 1)) * np.sin(months * np.pi / 6 + draw.uniform(0, 6, (10_000, 1)))
    y = draw.poisson(np.exp(draw.normal(4, 1, (10_000, 1)) + seasons + draw.normal(0, 0.03, (10_000, 72)).cumsum(1)))[
        :count
    ]
    times = np.tile(pd.date_range("2019", periods=60, freq="MS"), count)
    return pd.DataFrame({"series": np.arange(count).repeat(60), "time": times, "y": 1.0 * y[:, :60].ravel()}), y[:, 60:]


def _ten_thousand() -> tuple[float, float, Any]:
    table, start = _monthly(10_000)[0], time.perf_counter()
    means = tb.forecast(table, 12, by="series").to_frame()["mean"].to_numpy()
    return time.perf_counter() - start, peak_megabytes(), means


def many(device: torch.device) -> None:
    """AutoETS is timed on a tenth of them, and its start is then counted only once."""
    (ours, peak, means), (table, future) = isolated(_ten_thousand), _monthly(1_000)
    starting, (tenth, theirs) = _auto_ets(table[:120], 12, 12)[0], _auto_ets(table, 12, 12)
    error, peers_error = (np.abs(each[: future.size] - future.ravel()).sum() / future.sum() for each in (means, theirs))
    detail = f"as accurate (WAPE {error:.3f} against {peers_error:.3f})"
    report_speed(
        "10,000 monthly series, AutoETS",
        ours,
        starting + 10 * (tenth - starting),
        10,
        error < 1.02 * peers_error,
        detail,
    )
    report("the same, memory of the main process", f"{peak:,.0f} MB", "2 GB", peak < 2_000)


if __name__ == "__main__":
    if SHARED.is_dir():
        main([panels, totals, speed, many, pretrained], ["statsforecast"])
    else:
        report("demand", "skipped: needs ../shared")
