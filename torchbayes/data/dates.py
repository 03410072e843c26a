"""Text -> dates and durations."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from torchbayes.core.spellings import SPELLINGS, in_century, matches
from torchbayes.data.cells import CellError, Column
from torchbayes.data.numbers import ADVICE, bare

DURATION = r"(?:-?\d+ days?,? \+?\d\d?:\d\d:\d\d(?:\.\d+)?|-?\d+ days?)"


@dataclass(frozen=True)
class Dates:
    missing: tuple[str, ...] = ()
    spelling: str = "iso"
    zone: str = ""
    century: int | None = None  # the first year that two digits can stand for

    def read(self, column: Column) -> Any:
        times = column.values if pa.types.is_timestamp(column.values.type) else column.each_distinct(self._parsed)
        return times.cast(pa.timestamp(times.type.unit, self.zone or None))  # Arrow counts from UTC, whatever the zone

    def _parsed(self, cells: "pd.Series[str]") -> Any:
        filled = cells.str.strip()[bare(cells, "").notna() & ~cells.str.strip().isin(self.missing)]
        dates = SPELLINGS[self.spelling][1](filled[matches(filled, self.spelling)])
        if (bad := dates.reindex(filled.index).isna()).any():
            raise CellError(cells[bad.index[bad]].iloc[0], f"is no date like the others. {ADVICE}")
        dates = dates if self.century is None else in_century(dates, filled, self.century)
        return pa.array(dates.reindex(cells.index)).cast(pa.timestamp("ns" if dates.dt.nanosecond.any() else "us"))


@dataclass(frozen=True)
class Durations:
    """In days."""

    missing: tuple[str, ...] = ()

    def read(self, column: Column) -> Any:
        return column.each_distinct(self._parsed)

    def _parsed(self, cells: "pd.Series[str]") -> Any:
        filled = cells.str.strip().where(bare(cells, "").notna() & ~cells.str.strip().isin(self.missing))
        if (bad := filled.notna() & ~filled.str.fullmatch(DURATION)).any():
            raise CellError(cells[bad].iloc[0], f"is no duration like the others. {ADVICE}")
        return pa.array(pd.to_timedelta(filled) / pd.Timedelta(days=1))
