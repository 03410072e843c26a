"""A long table of series."""

import os
import pickle
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import torchbayes as tb
from tests.checks import assert_close
from torchbayes.core import jobs
from torchbayes.core.ranks import ALONE

MONTHS = pd.date_range("2020", periods=40, freq="MS")


@pytest.fixture
def shops():
    """Shop 3 rises by a tenth and shop 4 by a half. Shop 5 has just opened."""
    draw, factors = np.random.default_rng(0), {1: 1, 2: 1, 3: 1.1, 4: 1.5, 5: 1}
    each = [
        pd.DataFrame({"shop": shop, "month": MONTHS, "sales": draw.normal(100, 1, 40) * np.repeat([1, factor], 20)})
        for shop, factor in factors.items()
    ]
    return pd.concat([*each[:4], each[4].tail(3)], ignore_index=True)


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame.sample(frac=1, random_state=0),
        lambda frame: frame.set_index(["shop", "month"]),
        lambda frame: pl.from_pandas(frame[::-1]),
    ],
)
def test_each_series_has_the_answer_that_it_has_alone(shops, form):
    many = tb.find_changepoints(form(shops), by="shop")
    assert {shop: found.changepoints for shop, found in many.items()} == {1: [], 2: [], 3: [20], 4: [20]}
    assert_close(
        many[4].size_intervals, tb.find_changepoints(shops[shops.shop == 4].drop(columns="shop")).size_intervals
    )
    assert list(many.failed) == [5] and "too short" in many.failed[5]


def test_the_set_is_an_answer_that_ranks_and_draws_what_needs_attention(shops, tmp_path):
    many = pickle.loads(pickle.dumps(tb.find_changepoints(shops.assign(state="TX"), by=["state", "shop"])))
    assert many["TX", 4].changepoints == [20]
    assert many.summary().startswith("Found 2 changes in 2 of 4 series. First, TX, 4: sales rose 50%")
    assert many.notes[0].startswith('Could not search "TX, 5": X is too short')
    table = many.to_frame()
    assert table[["series", "shop", "at"]].values.tolist() == [["TX, 4", 4, MONTHS[20]], ["TX, 3", 3, MONTHS[20]]]
    assert many.plot().axes[0].lines[0].get_ydata().max() > 140
    assert many.report(tmp_path).read_text().count("<img") == 2
    with pytest.raises(KeyError, match="too short"):
        many["TX", 5]


def test_a_long_frame_without_by_and_one_with_no_answer_say_so(shops):
    with pytest.raises(tb.InputError, match=r"the times repeat, once for each shop.*by=\['shop'\]"):
        tb.forecast(shops, 3)
    with pytest.raises(tb.InputError, match=r'No series could be answered. The first is "5".*too short'):
        tb.find_changepoints(shops.tail(3), by="shop")


@pytest.mark.parametrize("date", [None, "9999-12-31", "1900-01-01", "soon"])
def test_a_bad_date_is_named_and_costs_only_its_row(shops, date):
    shops = shops.astype({"month": str})
    shops.loc[50, "month"] = date
    with pytest.warns(tb.ModelWarning, match='X, row 50, column "month": the time is missing, or far'):
        many = tb.forecast(shops[:160], 1, by="shop")
    assert [ahead.time[0] for ahead in many.values()] == [pd.Timestamp("2023-05-01")] * 4


def test_an_export_without_its_zeros_is_asked_about(command):
    draw = np.random.default_rng(0)
    units = draw.choice([0, 0, 0, 10, 50], (3, 40))
    units[:, 0], units[0, -1] = 10, 10
    whole = pd.DataFrame({"sku": np.repeat(list("abc"), 40), "month": np.tile(MONTHS, 3), "units": units.ravel()})
    export = whole[whole.units > 0]
    export.to_csv("s.csv", index=False)
    assert "data.absent=zero or data.absent=unknown" in command.error(
        "problem=forecast", "data.path=s.csv", "data.by=sku"
    )
    with pytest.raises(tb.InputError, match="zeros, as when nothing was sold, or unknown"):
        tb.forecast(export[export.sku == "a"], 1)
    filled = tb.find_changepoints(export, by="sku", absent="zero")
    assert_close([found.history["values"][:, 0].tolist() for found in filled.values()], units)
    assert len(tb.find_changepoints(export, by="sku", absent="unknown")["a"].adjusted) == (units[0] > 0).sum()
    assert not tb.find_changepoints(export.assign(units=100 + export.units / 10), by="sku")["a"].notes[1:]


def test_long_work_moves_to_other_processes_and_any_error_costs_only_its_item(monkeypatch):
    seconds = iter(range(1_000))
    monkeypatch.setattr(jobs, "time", SimpleNamespace(monotonic=lambda: 9.0 * next(seconds)))
    monkeypatch.setattr("loky.cpu_count", lambda: 2)

    def job(item):
        time.sleep(0.3 * (item == 2))  # by when the pool has taken the last
        return 12 // (item - 4), os.getpid()

    done, failed = jobs.shared_out(job, dict(enumerate(range(6))), ALONE)
    assert {item: value for item, (value, _) in done.items()} == {0: -3, 1: -4, 2: -6, 3: -12, 5: 12}
    assert done[0][1] == os.getpid() != done[5][1]
    assert list(failed) == [4] and failed[4].startswith("ZeroDivisionError")
