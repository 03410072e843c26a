"""What the parts of the study share: the two bases, and a fit's errors and curve."""

from collections.abc import Callable, Mapping

from torch import nn

from torchbayes.data.split import Split
from torchbayes.regression import BasisRegression, PolynomialBasis, RBFBasis
from torchbayes.report.plots.canvas import name_axes, panels
from torchbayes.report.plots.charts import regression_fit
from torchbayes.report.result import Picture
from torchbayes.studies.scoring import rmse

Model = Callable[..., BasisRegression]

FAMILIES: dict[str, Callable[[int], nn.Module]] = {"polynomial": PolynomialBasis, "rbf": RBFBasis}
NAMES = {"polynomial": "polynomial", "rbf": "RBF"}


def errors_of(fit: BasisRegression, split: Split) -> dict[str, float]:
    return {
        f"{name}_rmse": float(rmse(fit(rows.X), rows)) for name, rows in (("train", split.train), ("test", split.test))
    }


def fitted_curves(name: str, caption: str, fits: Mapping[str, BasisRegression], split: Split, *, band: bool) -> Picture:
    columns = 2 if len(fits) in (2, 4) else min(len(fits), 3)
    figure, grid = panels(columns, -(-len(fits) // columns), 3.2 if columns < 3 else 2.6, sharey=True)
    rows = {"training": (split.train.X, split.train.y), "test": (split.test.X, split.test.y)}
    for index, (axes, (title, fit)) in enumerate(zip(grid, fits.items(), strict=False)):
        regression_fit(axes, fit, rows, band=band)
        name_axes(
            axes,
            split.train.X.columns[0],
            "" if index % columns else split.train.y.name,
            title,
            legend=not index,
        )
    for axes in grid[len(fits) :]:
        axes.remove()
    return Picture(name, caption, figure)
