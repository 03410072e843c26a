"""Dates as people write them, the calendars that they keep to, and holidays."""

import holidays
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import torchbayes as tb
from tests.checks import assert_close, host
from torchbayes.core.notes import collected_notes
from torchbayes.data.source import DataSource
from torchbayes.problems.series import one_series
from torchbayes.series.inputs import SeriesTable

DAYS = pd.date_range("2023-01-02", periods=120)
LONGER = ["D", "B", "2D", "W", "W-MON", "W-FRI", "2W", "4W", "SMS", "SME", "MS", "ME", "BMS", "BME", "WOM-3FRI"]
LONGER += ["QS", "QE", "BQE", "6ME", "YS", "YE", "BYE", pd.offsets.CDay(weekmask="Sun Mon Tue Wed Thu")]
SHORTER = ["s", "min", "15min", "h", "6h", "7h", "bh", pd.offsets.BusinessHour(start="09:30", end="16:30")]
SPELLINGS = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d %b %Y", "%B %d, %Y", "%d.%m.%Y", "%m/%d/%Y"]


def noise(rows, seed=0):
    return np.random.default_rng(seed).normal(size=rows)


def series_of(X, **settings):
    table = SeriesTable(X, **settings)
    return table.series(table.rows[None])


def times_to_come(series, count):
    return series.clock.shown(series.clock.following(count))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.sampled_from(LONGER + SHORTER),
    st.sampled_from([None, "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Sydney"]),
    st.dates(pd.Timestamp("2008").date(), pd.Timestamp("2030").date()),
    st.sampled_from(SPELLINGS),
    st.sets(st.integers(1, 58), max_size=3),
)
def test_the_times_to_come_are_pandas_own_from_a_frame_or_its_file(
    tmp_path_factory, frequency, zone, start, spelling, missing
):
    every = pd.date_range(start, periods=72, freq=frequency, tz=zone)
    past, file = every[:60].delete(sorted(missing)), tmp_path_factory.getbasetemp() / "dates.csv"
    frame = pd.DataFrame({"date": past, "v": noise(len(past))})
    assert times_to_come(series_of(frame), 12).tolist() == every[60:].tolist()

    assume(past.day.max() > 12 or spelling not in SPELLINGS[-2:])  # or nothing tells the day from the month
    if not zone:
        frame["date"] = past.strftime(spelling + (" %H:%M:%S" if frequency in SHORTER else ""))
        frame["date"] = frame.date.str.replace("[ :]", "", regex=True) if spelling == "%Y%m%d" else frame.date
    frame.to_csv(file, index=False)
    of_file, of_text = one_series(DataSource(path=str(file))), series_of(pd.read_csv(file))
    assert_close(of_file.values, of_text.values)
    assert_close(of_file.clock.ticks, series_of(frame.assign(date=past)).clock.ticks)
    assert times_to_come(of_file, 12).equals(times_to_come(of_text, 12))
    # Offsets cannot tell of a change of the clocks that is yet to come, so then only one of these can hold.
    ours, theirs = times_to_come(of_file, 12), every[60:]
    assert ours.tolist() == theirs.tolist() or ours.tz_localize(None).tolist() == theirs.tz_localize(None).tolist()


def bars(days, *hours):
    return pd.DatetimeIndex(
        [each for day in days for each in pd.date_range(*(f"{day:%F} {at}" for at in hours), freq="30min")]
    )


WEEKS = pd.date_range("2024-01-01", periods=28)
TRADING = pd.offsets.CustomBusinessMonthEnd(holidays=["2013-03-29", "2010-05-31"])


@pytest.mark.parametrize(
    ("times", "count"),
    [
        (pd.DatetimeIndex([pd.Timestamp("2021-01-30") + pd.DateOffset(months=n) for n in range(29)]), 3),
        (pd.date_range("2010", periods=60, freq=TRADING), 9),
        (
            pd.DatetimeIndex(
                [f"{month}-{day}" for month in pd.period_range("2020", periods=20, freq="M") for day in (10, 25)]
            ),
            5,
        ),
        (bars(pd.bdate_range("2024-03-04", periods=7), "09:30", "16:00"), 28),
        (bars(WEEKS[WEEKS.day_of_week < 5], "09:00", "17:00").union(bars(WEEKS[5::7], "09:00", "12:00")), 30),
        (pd.date_range("2024-01-05", periods=20, freq="7D").delete(12).insert(12, pd.Timestamp("2024-03-28")), 7),
        (pd.date_range("2024-08-01", periods=50).tz_localize("America/Santiago", nonexistent="shift_forward"), 11),
    ],
    ids=["the 30th", "trading days", "10th and 25th", "bars", "short Saturdays", "a day early", "no midnight"],
)
def test_the_same_calendar_goes_on(times, count):
    past = series_of(pd.Series(noise(len(times) - count), times[:-count]))
    assert times_to_come(past, count).tolist() == times[-count:].tolist()


@pytest.mark.parametrize(("frequency", "period"), [("BME", 12), ("BMS", 12), ("SMS", 24)])
def test_a_year_is_a_whole_number_of_steps(frequency, period):
    y = 10 * np.sin(np.arange(96) * 2 * np.pi / period) + noise(96)
    assert tb.find_changepoints(y, pd.date_range("2010", periods=96, freq=frequency)).periods == [period]


MONTHS, MONDAYS = pd.date_range("2019", periods=30, freq="MS"), pd.date_range("2019-01-07", periods=60, freq="7D")


@pytest.mark.parametrize(
    ("column", "times", "note"),
    [
        ({"date": DAYS.strftime("%Y%m%d").astype(int)}, DAYS, "20230501 is 2023-05-01"),
        ({"period": MONTHS.strftime("%Y%m").astype(int)}, MONTHS, "202106 is 2021-06-01"),
        ({"week": MONDAYS.strftime("%G%V").astype(int)}, MONDAYS, "202009 is 2020-02-24"),
        ({"date": (DAYS - pd.Timestamp("1899-12-30")).days}, DAYS, "serial dates"),
        ({"month": MONTHS.strftime("%d/%m/%Y")}, MONTHS, "day first"),
        ({"month": MONTHS.strftime("%m/%d/%y")}, MONTHS, "month first"),
    ],
)
def test_dates_are_known_by_their_digits_or_their_spacing(tmp_path, column, times, note):
    pd.DataFrame(column | {"v": noise(len(times))}).to_csv(file := tmp_path / "s.csv", index=False)
    with collected_notes():
        read = tb.data.read_table(file)
    for series in (one_series(DataSource(path=str(file))), series_of(read)):
        assert (series.names, series.clock.shown(series.clock.times).tolist()) == (["v"], times.tolist())
        assert note in " ".join(series.notes)


def test_amounts_that_look_like_dates_stay_amounts_and_a_doubt_is_named():
    assert series_of(pd.DataFrame({"a": 200_000 + 7 * np.arange(1, 40), "b": 45_000 + noise(39)})).names == ["a", "b"]
    with pytest.raises(tb.InputError, match=r"could be day first or month first.*dayfirst=True"):
        series_of(pd.DataFrame({"month": MONTHS[:12].strftime("%d/%m/%Y"), "v": noise(12)}))


HOURS = pd.date_range("2023-03-20", periods=24 * 14, freq="h", tz="Europe/Berlin")


@pytest.mark.parametrize(
    "settings",
    [
        {"time": HOURS.astype(str).tolist()},
        {"time": pa.array(HOURS)},
        {"time": pa.chunked_array([pa.array(HOURS)])},
        {"X": pd.DataFrame({"date": HOURS.normalize(), "hour": HOURS.hour, "v": noise(len(HOURS))})},
    ],
)
def test_times_keep_their_zone(settings):
    series = series_of(**{"X": noise(len(HOURS))} | settings)
    assert series.values.shape[1] == 1
    assert series.clock.shown(series.clock.times).astype(str).tolist() == HOURS.astype(str).tolist()


def test_a_log_is_counted_where_clocks_skip_midnight(tmp_path):
    times = pd.date_range("2024-09-01", "2024-09-20 23:30", freq="30min", tz="America/Santiago")
    pd.DataFrame({"time": times}).to_csv(file := tmp_path / "log.csv", index=False)
    assert one_series(DataSource(path=str(file), every="day")).values[:, 0].tolist() == [48] * 7 + [46] + [48] * 12


def test_remarks_and_empty_columns_are_left_out_with_a_note_and_a_mistyped_number_is_not():
    frame = pd.DataFrame({"day": DAYS, "v": noise(120), "remark": ["2 for 1", None] * 60, "spare": np.nan})
    assert tb.forecast(frame, 2).notes[:2] == ['Left out the empty column "spare".', 'Left out the text in "remark".']
    with pytest.raises(tb.InputError, match='row 0, column "v": "n/a" is not a number'):
        tb.forecast(frame.assign(v=["n/a", *noise(119)]), 2)


@pytest.mark.parametrize(("start", "row"), [(60, 40), ("row 60", 60), (15, 15)])
def test_a_number_is_a_time_if_the_series_has_it(start, row):
    frame = pd.DataFrame({"week": np.arange(20, 92), "v": noise(72)})
    assert tb.estimate_effect(frame, start).time[0] == frame.week[row]


def test_a_category_is_a_covariate_and_a_pattern_names_several():
    promo = np.random.default_rng(1).choice(["none", "flyer", "tv"], 120, p=[0.6, 0.2, 0.2])
    frame = pd.DataFrame({"day": DAYS, "promo": promo, "region_a": noise(120, 2), "region_b": noise(120, 3)})
    frame["sales"] = frame.promo.map({"none": 0, "flyer": 50, "tv": 150}) + 9 * frame.region_b + noise(120)
    found = tb.find_changepoints(frame, covariates=["promo", "region_*"])
    expected = {"promo=flyer": 50, "promo=tv": 150, "region_a": 0, "region_b": 9}
    assert {each["name"]: each["coefficient"] for each in found.coefficients} == pytest.approx(expected, abs=0.6)


def with_holidays(code, first, last, sizes):
    """Daily values of 100, less the size that a function gives each holiday from its date and its name."""
    days, calendar = pd.date_range(first, last), holidays.country_holidays(code, language="en_US")
    return pd.Series([100.0 - (sizes(day, calendar[day]) if day in calendar else 0) for day in days], days)


@pytest.mark.parametrize(
    ("code", "past", "sizes"),
    [
        ("AE", ("2023-01-01", "2027-02-28"), lambda day, name: 50 * ("Fitr" in name)),
        ("US", ("2022-01-01", "2026-06-20"), lambda day, name: 50 * (name.startswith("Indep") and day.day_of_week < 5)),
        ("IL", ("2019-01-01", "2023-09-10"), lambda day, name: 50 * (day.day_of_week not in (4, 5))),
    ],
    ids=["estimated", "observed", "weekend"],
)
def test_a_holiday_to_come_has_the_effect_of_its_past_ones(code, past, sizes):
    truth = with_holidays(code, past[0], pd.Timestamp(past[1]) + pd.Timedelta(days=13), sizes)
    ahead = tb.forecast((truth + noise(len(truth)))[:-13], 13, period=None, holidays=code)
    assert truth[-13:].min() == 50
    is_low = truth[-13:].to_numpy() == 50
    assert_close(host(ahead.mean)[is_low], 50, atol=8)
    assert np.abs(host(ahead.mean)[~is_low] - 100).max() < 8


@pytest.mark.parametrize(
    ("frequency", "label"),
    [("W-SUN", "right"), ("W-SAT", "right"), ("W-SUN", "left"), ("W-MON", "left"), ("ME", "right"), ("MS", "left")],
)
def test_a_holiday_falls_in_its_own_week_or_month(frequency, label):
    days = pd.date_range("2015", "2023-12-31")
    dates = pd.to_datetime(["2015-05-31", "2016-08-31", "2018-01-31", "2019-07-01", "2020-10-31", "2022-03-31"])
    counts = pd.Series(days.isin(dates), days).resample(frequency, label=label, closed=label).sum()
    found = tb.find_changepoints(30 * counts + noise(len(counts)), holidays=dates)
    assert (found.holidays[0]["name"], found.holidays[0]["size"]) == ("holidays", pytest.approx(30, abs=2))
    assert found.pulses == []


def test_a_calendar_is_taken_as_its_package_has_it():
    tb.SeriesModel(holidays="de-augsburg")
    tb.find_changepoints(noise(120), DAYS, holidays="IN")  # with no warning
    for code, years in (("IN", "1995"), ("DE", "1950")):
        with pytest.warns(tb.ModelWarning, match=f'"{code}" lacks some or all holidays of {years}'):
            tb.find_changepoints(noise(40), pd.date_range(years, periods=40), holidays=code)
