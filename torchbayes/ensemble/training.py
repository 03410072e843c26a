"""From rows to fitted members, and what each gives for the same held-out rows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.batches import Batch
from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes, tell
from torchbayes.core.progress import tracked
from torchbayes.core.sampling import sample_rows
from torchbayes.core.shuffle import places_in_class, shuffled
from torchbayes.core.sparse import SparseRows
from torchbayes.core.structure import Structure, with_columns
from torchbayes.ensemble.members import MEMBERS, Job, Member, MemberRows, Trees

LEAST_SAMPLE, MOST_JUDGED = 20_000, 30_000
ROWS_OF_A_CLASS = 20  # that every sample has, if there are so many


def most_rows(columns: int) -> int:
    """That any member learns from."""
    return max(Trees.cells // columns, LEAST_SAMPLE)


@dataclass
class Training:
    rows: Batch
    structure: Structure
    targets: Tensor  # (n,) positions among the classes, or numbers
    classes: int  # 0 for a number
    job: Job
    models: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)  # for the rows that are judged
    wild_rows: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def run(self, columns: dict[str, list[int]], device: torch.device) -> Tensor:
        """Fit these members, each to its columns, and give the rows (m,) that are judged. Some members may refuse."""
        order, refusals, fits = self._order(), {}, {}
        # The additive model goes first, so that the others are spared the targets that it finds wild.
        for name in tracked(
            sorted(columns, key="additive".__ne__), "Fitting the members" if self.job.progress else None
        ):
            try:
                with collected_notes():  # the weights tell how it did
                    fits[name] = self._fit(name, columns[name], order, device)
            except InputError as error:
                refusals[name] = error
        if not fits:
            raise refusals[next(iter(columns))]
        for name, refusal in refusals.items():
            tell(f'The member "{name}" was left out: {refusal}')
        fits = {name: fits[name] for name in columns if name in fits}
        self.models = {name: fit.model for name, fit in fits.items()}
        with collected_notes():
            return self._judge(fits)

    def _order(self) -> Tensor:
        """At random, but with some rows of each class first. A sample is the first so many."""
        order = shuffled(np.arange(len(self.targets)), len(self.targets), self.job.seed)
        if self.classes:
            is_late = places_in_class(self.targets.cpu().numpy()[order]) >= ROWS_OF_A_CLASS
            order = order[is_late.argsort(kind="stable")]
        return torch.from_numpy(order)

    def _fit(self, name: str, columns: list[int], order: Tensor, device: torch.device) -> "_Fit":
        member, total, rows = MEMBERS[name], len(order), self._rows_of(columns)
        width = 1 if isinstance(rows.batch.table.cells, SparseRows) else len(columns)
        outputs = self.classes if self.classes > 2 else 1
        sample = order[: max(member.cells // (width * outputs), LEAST_SAMPLE, ROWS_OF_A_CLASS * outputs)].sort().values
        if len(sample) < total:
            self.notes.append(f'The member "{name}" learnt from a random {len(sample):,} of the {total:,} rows.')
        sample = sample[~torch.isin(sample, sample.new_tensor(self.wild_rows))]
        own = rows if len(sample) == total else rows.take(sample)
        with device:
            model = member.build(self.job)
        held = member.fit(model, own)
        if (chances := member.wild_probabilities(model, own)) is not None:
            self.wild_rows = sample[chances.cpu() > 0.5].tolist()
        return _Fit(model, rows, own, sample, sample if held is None else sample[held])

    def _rows_of(self, columns: list[int]) -> MemberRows:
        """A member takes groups, and a time that is none of its columns, as added ones."""
        places, added = {}, []
        for name in ("groups", "time", "exposure"):
            if (column := getattr(self.structure, name)) is not None:
                added += [] if column in columns else [(column, f"({name})")]
                places[name] = columns.index(column) if column in columns else len(columns) + len(added) - 1
        table = self.rows.table
        own = with_columns(table.only(columns), [name for _, name in added], [table.column(at) for at, _ in added])
        return MemberRows(replace(self.rows, table=own), Structure(**places, added=len(added)))

    def _judge(self, fits: dict[str, "_Fit"]) -> Tensor:
        first = next(iter(fits.values()))
        judged = first.judgeable[~torch.isin(first.judgeable, first.sample.new_tensor(self.wild_rows))]
        is_exchangeable = self.structure.validation(self.rows.table).is_exchangeable
        for fit in () if is_exchangeable else fits.values():  # a row outside a sample may have kin inside it
            judged = judged[torch.isin(judged, fit.judgeable)]
        judged = judged[sample_rows(len(judged), MOST_JUDGED, self.job.seed)]
        outputs = {name: fit.outputs(MEMBERS[name], judged) for name, fit in fits.items()}
        is_held = torch.ones_like(judged, dtype=torch.bool)
        for output in () if is_exchangeable else outputs.values():
            is_held &= ~output.isnan().reshape(len(judged), -1).all(1).cpu()
        self.outputs = {name: output[is_held] for name, output in outputs.items()}
        return judged[is_held]


@dataclass(frozen=True)
class _Fit:
    model: Any
    rows: MemberRows  # all
    own: MemberRows  # those that it learnt from
    sample: Tensor  # their positions
    judgeable: Tensor  # the positions of those that it can hold out

    def outputs(self, member: Member, judged: Tensor) -> Tensor:
        is_learnt = torch.isin(judged, self.sample)
        parts = (
            [member.output(self.model, self.rows.batch.take(judged[~is_learnt]).table)] if not is_learnt.all() else []
        )
        if is_learnt.any():
            parts.append(member.held_out(self.model, self.own, torch.searchsorted(self.sample, judged[is_learnt])))
        return torch.cat(parts)[is_learnt.argsort(stable=True).argsort()]
