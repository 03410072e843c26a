"""What a series is made of, beside its changes: its parts, pulses, holidays and covariates."""

import pandas as pd

from torchbayes.problems.series.changes import Changes, listed
from torchbayes.report.plots.series import parts_of_series
from torchbayes.report.result import Item, Picture, spanned
from torchbayes.report.tables import LongCsv

MOST_DRAWN = 2  # channels
SCALES = {"identity": "{}", "log": "log({})", "logit": "log odds of {}"}


def details(changes: Changes) -> tuple[list[Item], dict[str, pd.DataFrame | LongCsv]]:
    """Figures and tables for the page, and parts.csv."""
    series, found, names = changes.series, changes.found, changes.names
    parts = {name: part.cpu().numpy() for name, part in changes.parts.items()}
    body, times = list[Item](), {} if series.times is None else {"at": series.times}
    for channel, name in enumerate(names[:MOST_DRAWN]):
        own = {part: values[:, channel] for part, values in parts.items() if (abs(values[:, channel]) > 0).any()}
        if len(own) > 2:
            figure = parts_of_series(own, series.clock, series.times, series.time_name)
            body.append(Picture(f"parts_{channel + 1}", f"The parts of {name}, which sum to it.", figure))
    if found.pulses:
        largest = changes.pulses.iloc[changes.pulse_order]
        body.append(listed("Pulses: departures that did not last, the largest first", largest))
    if found.holidays:
        rows = [
            [each["name"], names[each["channel"]], spanned(each["size"], each["interval"]), each["percent"]]
            for each in found.holidays
        ]
        table = pd.DataFrame(rows, columns=["day", "channel", "size", "per cent"])
        body.append(listed("Holidays and other days that are odd each time, with 95% intervals", table))
    if found.coefficients:
        rows = [
            [
                SCALES[each["link"]].format(names[each["channel"]]),
                each["name"],
                spanned(each["coefficient"], each["interval"]),
            ]
            for each in found.coefficients
        ]
        table = pd.DataFrame(rows, columns=["change in", "for one unit of", "coefficient"])
        body.append(listed("Covariates, with 95% intervals", table))
    columns = {f"{name}: {part}": values[:, at] for at, name in enumerate(names) for part, values in parts.items()}
    return body, {"parts.csv": pd.DataFrame({"row": range(len(series.channels))} | times | columns)}
