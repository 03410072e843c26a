"""From rows to fitted members, and what each gives for the same held-out rows."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbayes.boosting.training import automatic_folds
from torchbayes.core.batches import Batch
from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes, tell
from torchbayes.core.progress import tracked
from torchbayes.core.sampling import places_in_class, sample_rows, shuffled
from torchbayes.core.structure import Structure, with_columns
from torchbayes.core.table_model import held_out_loss
from torchbayes.core.validation import IndependentRows
from torchbayes.ensemble.members import LEAST_SAMPLE, MEMBERS, Fitted, Job, Member, MemberRows, OtherMembers, Trees

MOST_JUDGED, RIVAL_ROWS = 30_000, 3_000
ROWS_OF_A_CLASS = 20  # that every sample has, if there are so many


def most_rows(columns: int) -> int:
    """The most rows that any member learns from."""
    return max(Trees.cells // columns, LEAST_SAMPLE)


@dataclass
class Training:
    rows: Batch
    structure: Structure
    targets: Tensor  # (n,) positions among the classes, or numbers
    job: Job
    models: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)  # for the rows that are judged
    wild_rows: list[int] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)  # of some members

    def run(self, columns: dict[str, list[int]], device: torch.device) -> Tensor:
        """Fit these members, each to its columns, and give the rows (m,) that are judged. Some members may refuse."""
        order, refusals, fits = self._order(), {}, dict[str, _Fit]()
        names = [name for name in MEMBERS if name in columns]
        for name in tracked(names, "Fitting the members" if self.job.progress else None):
            try:
                with collected_notes():  # the weights tell how it did
                    fits[name] = self._fit(name, columns, order, fits, device)
            except InputError as error:
                refusals[name] = error
        if not fits:
            raise refusals[next(iter(columns))]
        for name, refusal in refusals.items():
            tell(f'The member "{name}" was left out: {refusal}')
        fits = {name: fits[name] for name in columns if name in fits}
        self.models = {name: fit.fitted.model for name, fit in fits.items()}
        with collected_notes():
            return self._judge(fits)

    def _order(self) -> Tensor:
        """The rows in random order, with some of each class first. Each member's sample is the first so many."""
        order = shuffled(np.arange(len(self.targets)), len(self.targets), self.job.seed)
        if self.job.classes:
            is_late = places_in_class(self.targets.cpu().numpy()[order]) >= ROWS_OF_A_CLASS
            order = order[is_late.argsort(kind="stable")]
        return torch.from_numpy(order)

    def _sample(self, name: str, rows: MemberRows, order: Tensor) -> Tensor:
        """The positions of the rows that a member learns from."""
        most = max(MEMBERS[name].most_rows(self.job, rows), ROWS_OF_A_CLASS * self.job.classes)
        if most < len(order):
            self.notes[name] = f'The member "{name}" learnt from a random {most:,} of the {len(order):,} rows.'
        sample = order[:most].sort().values
        return sample[~torch.isin(sample, sample.new_tensor(self.wild_rows))]

    def _fit(
        self, name: str, columns: dict[str, list[int]], order: Tensor, fits: dict[str, "_Fit"], device: torch.device
    ) -> "_Fit":
        rows = self._rows_of(columns[name])
        sample = self._sample(name, rows, order)
        judged = torch.isin(sample, self._held_by_trees(columns, order) if name == "kernel" else sample).nonzero()[:, 0]
        others = OtherMembers(judged, min((fit.loss for fit in fits.values()), default=math.inf))
        with device:
            model = MEMBERS[name].build(self.job)
        fitted = MEMBERS[name].fit(model, self.job, rows if len(sample) == len(order) else rows.take(sample), others)
        if fitted.wild is not None:
            self.wild_rows = sample[fitted.wild].tolist()
        is_rival = "trees" in columns and "trees" not in (name, *fits) and not self.structure
        return _Fit(fitted, rows, sample, self._loss(fitted, sample) if is_rival else math.inf)

    def _held_by_trees(self, columns: dict[str, list[int]], order: Tensor) -> Tensor:
        """The independent rows that they are going to hold out. The kernel's metric can learn from the others."""
        sample = self._sample("trees", self._rows_of(columns["trees"]), order)
        strata = self.targets[sample].cpu().numpy() if self.job.classes else np.zeros(len(sample), np.int64)
        return sample[automatic_folds(IndependentRows(), strata, len(sample), self.job.seed, of_trees=True).held >= 0]

    def _loss(self, fitted: Fitted, sample: Tensor) -> float:
        """A member's held-out log loss, or half its mean squared error; inf if it is unknown."""
        own = torch.arange(len(sample), device="cpu") if fitted.judgeable is None else fitted.judgeable
        own = own[sample_rows(len(own), RIVAL_ROWS, self.job.seed)]
        own = own[~torch.isin(sample[own], sample.new_tensor(self.wild_rows))]
        outputs, weights = as_asked(fitted.held_out(own), self.job.classes), self.rows.weights
        counts = outputs.new_ones(len(own)) if weights is None else weights[sample[own]].to(outputs)
        loss = held_out_loss(outputs, self.targets[sample[own]], counts)
        return math.inf if math.isnan(loss) else loss if self.job.classes else loss**2 / 2

    def _rows_of(self, columns: list[int]) -> MemberRows:
        """A member takes groups, and a time that is none of its columns, as added ones."""
        places, added = {}, []
        for name in ("groups", "time", "exposure"):
            if (column := getattr(self.structure, name)) is not None:
                added += [] if column in columns else [(column, f"({name})")]
                places[name] = columns.index(column) if column in columns else len(columns) + len(added) - 1
        table = self.rows.table
        own = with_columns(table.only(columns), [name for _, name in added], [table.column(at) for at, _ in added])
        return MemberRows(replace(self.rows, table=own), Structure(**places, added=len(added)), self.targets)

    def _judged(self, fits: dict[str, "_Fit"]) -> Tensor:
        """The rows that all these members can hold out, or did not learn from."""
        is_judged = torch.ones(len(self.targets), dtype=torch.bool, device="cpu")
        is_judged[self.wild_rows] = False
        for fit in fits.values():
            # Unless the rows are independent, one outside a sample may have kin inside it.
            can = torch.full_like(is_judged, self._is_exchangeable).index_fill_(0, fit.sample, False)
            can[fit.sample if fit.fitted.judgeable is None else fit.sample[fit.fitted.judgeable]] = True
            is_judged &= can
        judged = is_judged.nonzero()[:, 0]
        return judged[sample_rows(len(judged), MOST_JUDGED, self.job.seed)]

    def _judge(self, fits: dict[str, "_Fit"]) -> Tensor:
        judged = self._judged(fits)
        outputs = {name: as_asked(fit.outputs(MEMBERS[name], judged), self.job.classes) for name, fit in fits.items()}
        is_held = torch.ones_like(judged, dtype=torch.bool)
        for output in () if self._is_exchangeable else outputs.values():
            is_held &= ~output.isnan().reshape(len(judged), -1).all(1).cpu()
        self.outputs = {name: output[is_held] for name, output in outputs.items()}
        return judged[is_held]

    @property
    def _is_exchangeable(self) -> bool:
        return self.structure.groups is None and self.structure.time is None


def as_asked(output: Tensor, classes: int) -> Tensor:
    """The additive model makes classes of 0 and 1, even where they are wanted as a number."""
    return output[:, 1].exp() if output.ndim == 2 and not classes else output


@dataclass(frozen=True)
class _Fit:
    fitted: Fitted
    rows: MemberRows  # all
    sample: Tensor  # the positions of those that it learnt from
    loss: float  # as `Training._loss` gives it

    def outputs(self, member: Member, judged: Tensor) -> Tensor:
        is_learnt, parts = torch.isin(judged, self.sample), []
        if not is_learnt.all():
            parts.append(member.output(self.fitted.model, self.rows.batch.take(judged[~is_learnt]).table))
        if is_learnt.any():
            parts.append(self.fitted.held_out(torch.searchsorted(self.sample, judged[is_learnt])))
        return torch.cat(parts)[is_learnt.argsort(stable=True).argsort()]
