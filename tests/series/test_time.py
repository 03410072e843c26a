"""A series has the same changes however its time is given."""

import numpy as np
import pandas as pd
import pytest

import torchbayes as tb
from tests.checks import assert_close

DAYS = pd.date_range("2023-03-01", periods=120)


def falling(season=0.0):
    rows = np.arange(120)
    return 100 - 20.0 * (rows >= 70) + season * np.sin(2 * np.pi * rows / 7) + np.random.default_rng(0).normal(size=120)


@pytest.mark.parametrize("season", [0, 8])
@pytest.mark.parametrize("given", ["column", "index", "argument"])
def test_a_fall_is_a_fall_when_the_newest_row_comes_first(given, season):
    frame = pd.DataFrame({"day": DAYS, "sales": falling(season)})
    forward, newest_first = tb.find_changepoints(frame), frame[::-1]
    if given == "argument":
        found = tb.find_changepoints(newest_first.sales.to_numpy(), newest_first.day)
    else:
        found = tb.find_changepoints(newest_first.set_index("day") if given == "index" else newest_first)
    assert found.changepoints == [50]
    assert float(found.percents) == pytest.approx(-20, abs=1)
    assert_close(found.size_intervals, forward.size_intervals, 0.01)
    assert_close(found.slopes.flip(0), forward.slopes)


@pytest.mark.parametrize(
    "days", [DAYS.date, DAYS.to_period("D"), DAYS.tz_localize("Europe/Berlin")], ids=["dates", "periods", "zoned"]
)
def test_any_type_of_date_is_the_time(days):
    expected = tb.find_changepoints(falling(8), DAYS)
    frame = pd.DataFrame({"day": days, "sales": falling(8)})
    for found in (tb.find_changepoints(frame), tb.find_changepoints(frame.set_index("day"), period="week")):
        assert (found.changepoints, found.periods) == ([70], [7])
    assert_close(tb.find_changepoints(frame.sales, frame.day).sizes, expected.sizes)


@pytest.mark.parametrize(
    "columns",
    [
        lambda t: {"date": t.normalize(), "hour": t.hour},
        lambda t: {"date": t.normalize(), "at": t.strftime("%I:%M %p")},
        lambda t: {"year": t.year, "month": t.strftime("%B"), "day": t.day, "hour": t.hour},
    ],
)
def test_a_frame_joins_the_parts_of_a_time_as_a_file_does(columns):
    times = pd.date_range("2023-03-29", periods=130, freq="h").delete(slice(20, 30))
    found = tb.find_changepoints(pd.DataFrame(columns(times) | {"sales": falling()}))
    assert_close(found.slopes, tb.find_changepoints(falling(), times).slopes)
