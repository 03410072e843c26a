"""What the models of a table share: they remember what their training rows were like, and say how they did."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from torchbayes.core.arrays import SparseRows
from torchbayes.core.attribution import TYPICAL_FROM, typical_rows
from torchbayes.core.batches import Batch, Batches
from torchbayes.core.bins import MOST_BINS, binned, bins_for
from torchbayes.core.conforming import as_in_training
from torchbayes.core.devices import is_tracing
from torchbayes.core.errors import InputError, NotFittedError
from torchbayes.core.levels import decode
from torchbayes.core.notes import collected_notes
from torchbayes.core.pickling import PublicModel, State
from torchbayes.core.roles import InputColumn, Kind, roles_of
from torchbayes.core.sampling import sample_rows, sampled
from torchbayes.core.settings import rounded
from torchbayes.core.table import Table
from torchbayes.core.validation import Structure

SAMPLE_CELLS, MOST_PROFILED, BINS = 2_000_000, 2_000, 8  # the second is of columns
PROBED_ROWS = 2_000  # whose mean prediction is kept, to tell drift by
LEAST_LOG = -20.0  # of a probability, so that no row makes a loss infinite, and no ensemble's member has a veto


class TableModel(PublicModel):
    classes: Any
    predict: Any
    predict_proba: Any
    _of_numbers, _of_words = "the numbers' ranges and quantiles", "the words that five rows share"

    @property
    def classifies(self) -> bool:
        raise NotImplementedError

    def input_columns(self) -> dict[str, InputColumn]:
        raise NotImplementedError

    @property
    def takes_gaps(self) -> bool:
        """Whether a row that lacks a number can be predicted."""
        return True

    @property
    def memory(self) -> Mapping[str, Any]:
        """JSON that is saved beside the state: of the training rows, and whatever a caller had it `remember`.

        A fit only sets a sample aside. That is profiled on first use, and then let go.
        """
        if sample := vars(self).get("_sample"):
            vars(self)["_reading"] = self._profile(sample) | vars(self)["_reading"]
            vars(self).pop("_sample", None)
        return vars(self).get("_reading", {})  # the name that pickles have

    def remember(self, **facts: Any) -> None:
        vars(self)["_reading"] = {**vars(self).get("_reading", {}), **facts}

    @torch.no_grad()
    def keep_training(self, batches: Batches | None, structure: Structure | None = None) -> None:
        """In place of any earlier rows. Nothing is kept of rows that come in several batches, or on several ranks."""
        vars(self).pop("_sample", None)
        outdated = ("target_sums", "held_out", "profiles", "typical", "outputs")
        self._reading = {key: fact for key, fact in self.memory.items() if key not in outdated}
        if batches is None or (rows := batches.in_one) is None:
            return
        names, places = list(self.input_columns() if structure else ()), vars(structure or Structure())
        related = {role: names[places[role]] for role in ("groups", "time") if places[role] in range(len(names))}
        self.remember(target=batches.target, related=related)
        if rows.y.width == 1:
            self.remember(target_sums=self.target_sums(rows.y, rows.weights).tolist())
        width = 1 if isinstance(rows.table.cells, SparseRows) else max(rows.table.width, 1)
        self._sample = rows.take(sample_rows(rows.table.rows, min(TYPICAL_FROM, SAMPLE_CELLS // width)))
        # Related rows can only be held out from all the others.
        if structure and self._sample.table.rows < rows.table.rows:
            self.remember(held_out=None)

    def outdate_score(self) -> None:
        """After a change to how it predicts. A score that is still to be found will follow the change."""
        if "held_out" in vars(self).get("_reading", {}):
            self.remember(held_out=None, outputs=None)

    def target_sums(self, y: Table, weights: Tensor | None) -> Tensor:
        """The weight of each class (classes,), or the sum of a number and its weight (2,)."""
        targets = self._encoded(y)
        weights = torch.ones_like(targets, dtype=torch.float64) if weights is None else weights.cpu()
        if self.classifies:  # a class whose rows have no weight may be unknown
            return targets.clamp_min(0).bincount(weights, len(self.classes))
        return torch.stack([weights @ targets, weights.sum()])

    def profile_of(self, table: Table) -> dict[str, Any]:
        """Of its numbers and categories: a few typical cells, and a coarse histogram unless of dates."""
        if isinstance(table.cells, SparseRows) or not 0 < table.width <= MOST_PROFILED:
            return {}
        typical, profiles = {}, {}
        described = zip(
            self.input_columns().items(), roles_of(table), zip(*typical_rows(table), strict=True), strict=False
        )
        for index, ((name, column), role, cells) in enumerate(described):
            if column.kind in (Kind.NUMBER, Kind.CATEGORY):
                typical[name] = list(cells)
            if name in typical and not (index in table.dates or role.is_free_text or role.is_identifier):
                bins = bins_for(table, index, BINS)
                counts = binned(table, bins).bincount(minlength=MOST_BINS).tolist()
                profiles[name] = {"edges": bins["edges"], "levels": bins["levels"], "counts": counts}
        return {"typical": typical, "profiles": profiles}

    def __repr__(self) -> str:
        """The settings and, once it is fitted, what it chose, how well it did, and what it holds."""
        settings = f"{type(self).__name__}({self.extra_repr()})"
        return (
            f"{settings}\n{self.choice()}\n{self.held_out_score()}\n{self.holdings()}" if self._is_fitted else settings
        )

    def holdings(self) -> str:
        """What a saved file tells of the training rows, in a sentence."""
        columns = self.input_columns().values()
        named = {
            self._of_numbers: any(column.kind is Kind.NUMBER for column in columns),
            "the levels' names": any(column.kind is Kind.CATEGORY for column in columns),
            "each subject's name and effect": any(column.kind is Kind.GROUP for column in columns),
            self._of_words: any(column.kind is Kind.TEXT for column in columns),
        }
        rows = "the training rows that its RBFs stand on" if self._keeps_rows else "no training row"
        held = ", ".join(what for what, is_held in named.items() if is_held)
        return f"The saved model holds {held and f'{held}, and '}{rows}."

    @property
    def _keeps_rows(self) -> bool:
        return False

    def _to_predict(self, table: Table) -> Table:
        if table.is_checked or is_tracing() or isinstance(table.cells, SparseRows):
            return table  # describing its columns, which may be a million, would take longer than predicting
        return as_in_training(table, self.input_columns().values())

    def _flagged(self, X: Any) -> Any:
        """The labels by the threshold that a command saved with it, or None if there is none."""
        decision = vars(self).get("_reading", {}).get("decision", {})
        if decision.get("threshold") is None or decision["positive"] not in (classes := self.classes.tolist()):
            return None
        return decode(
            classes, by_threshold(self.predict_proba(X), classes.index(decision["positive"]), decision["threshold"])
        )

    def held_out_score(self) -> str:
        if not (losses := self._held_out_losses()):
            return "It has no score on held-out rows."
        measure, (ours, baseline) = "log loss" if self.classifies else "RMSE", map(rounded, losses)
        return f"On held-out rows its {measure} is {ours}, against {baseline} without the columns."

    def choice(self) -> str:
        """What the fit chose, in a sentence."""
        raise NotImplementedError

    def _held_out_losses(self) -> Sequence[float] | None:
        """Its own, and the baseline's."""
        return self.memory.get("held_out")

    def _left_out(self, rows: Batch) -> Tensor | None:
        """What calling it would give for some training rows, had it not learnt from them, if it can tell."""
        return None

    @property
    def _may_be_probed(self) -> bool:
        return True

    @property
    def _is_fitted(self) -> bool:
        with suppress(NotFittedError):
            return self.input_columns() is not None
        return False

    def _encoded(self, y: Table) -> Tensor:
        """Positions among the classes, or numbers: (n,), on the CPU."""
        return y.coded(0).positions_in(self.classes.tolist()).cpu() if self.classifies else y.host_numbers(0)

    @torch.no_grad()
    def _profile(self, sample: Batch) -> dict[str, Any]:
        facts, is_wanted = self.profile_of(sample.table), "held_out" not in self._reading and sample.y.width == 1
        with collected_notes(), suppress(InputError):
            if self._may_be_probed and (rows := sampled(sample.table, PROBED_ROWS)).rows:
                outputs = (self.predict_proba if self.classifies else self.predict)(rows).reshape(rows.rows, -1)
                facts["outputs"] = rows.rows, outputs.mean(0).tolist(), outputs.std(0, correction=0).tolist()
            if is_wanted and self._may_be_probed and (outputs := self._left_out(sample)) is not None:
                facts["held_out"] = beside_baseline(outputs.cpu(), self._encoded(sample.y), sample.weights)
        return facts

    def __getstate__(self) -> State:
        self.remember(**self.memory)  # and so not the sample
        return super().__getstate__()

    def _load_from_state_dict(self, *args: Any, **kw: Any) -> None:
        if self._is_fitted:
            self.keep_training(None)
        super()._load_from_state_dict(*args, **kw)


def by_threshold(chances: Tensor, positive: int, threshold: float) -> Tensor:
    """The `positive` class where it has that chance, and else the likeliest other: (n, classes) -> (n,)."""
    others = chances.index_fill(1, torch.tensor(positive, device=chances.device), -1).argmax(1)
    return others.masked_fill(chances[:, positive] >= threshold, positive)


def held_out_loss(output: Tensor, targets: Tensor, counts: Tensor) -> float:
    """The RMSE of numbers (n,), or the log loss of log probabilities (n, classes)."""
    if output.ndim == 1:
        return float((counts @ (output - targets).square() / counts.sum()).sqrt())
    return float(-(counts @ output.clamp_min(LEAST_LOG).gather(1, targets[:, None])[:, 0]) / counts.sum())


def beside_baseline(output: Tensor, targets: Tensor, counts: Tensor | None) -> list[float] | None:
    """That loss, and that of the targets' mean or shares, on the rows that have an output and a weight."""
    counts = output.new_ones(len(output)) if counts is None else counts.to(output)
    if not (held := ~output.reshape(len(output), -1).isnan().any(1) & (counts > 0)).any():
        return None
    output, targets, counts = output[held], targets[held], counts[held] / counts[held].sum()
    baseline = counts @ targets if output.ndim == 1 else targets.bincount(counts, output.shape[1]).log()
    return [held_out_loss(values, targets, counts) for values in (output, baseline.expand_as(output))]
