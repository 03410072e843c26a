"""What all views share: from a headline, notes, tables and a body to each way of showing an answer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
from matplotlib.figure import Figure

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.report.folder import write_folder
from torchbayes.report.plots.canvas import find_fonts
from torchbayes.report.rendering import MODEL_FILE, printable, render, result_files
from torchbayes.report.result import Grid, Item, Picture, Ranking, Result


class View(ABC):
    title: ClassVar[str]
    file: ClassVar[str]  # of the main table

    @abstractmethod
    def words(self) -> Result:
        """With only the title, the answer, the notes and the warnings."""

    @abstractmethod
    def numbers(self) -> dict[str, Any]: ...

    @abstractmethod
    def frame(self) -> pd.DataFrame: ...

    @abstractmethod
    def body(self) -> Iterator[Item]:
        """A figure is drawn only when its turn comes. The first is the main one."""

    def tables(self) -> dict[str, Any]:
        return {self.file: self.frame()}

    def brief(self) -> Result:
        """Without the body."""
        return replace(self.words(), numbers=self.numbers(), csv_files=self.tables())

    def result(self) -> Result:
        return replace(self.brief(), body=list(self.body()))

    def notes(self) -> list[str]:
        return self.words().all_notes

    def summary(self) -> str:
        words = self.words()
        return "\n".join(map(printable, [words.answer, *words.all_notes]))

    def picture(self, name: str | None = None) -> Picture:
        names = []
        for item in self.body():
            if isinstance(item, Picture):
                if name in (None, item.name):
                    return item
                names.append(item.name)
        raise InputError(f'There is no figure "{name}", only {listing(names, 30)}.' if names else "Nothing is drawn.")

    def figure(self, name: str | None) -> Figure:
        figure = self.picture(name).figure
        find_fonts(figure)
        return figure

    def html(self) -> str:
        """The answer, its notes, any ranking, and its first figure and table."""
        firsts = dict[type, Item]()
        for item in self.body():
            if isinstance(item, Ranking | Picture | Grid):
                firsts.setdefault(type(item), item)
            if Picture in firsts and Grid in firsts:
                break
        return render("notebook.html", replace(self.words(), body=list(firsts.values())))[0]

    def write(self, folder: Path) -> Path:
        # A model that a command left there may be the very one that this answer is of.
        write_folder(folder, result_files(self.result()), inputs=list(folder.glob(MODEL_FILE)))
        return folder / "report.html"
