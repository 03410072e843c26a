"""From rows to fitted members, and what each gives for the same held-out rows."""

from dataclasses import dataclass, field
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
from torchbayes.ensemble.members import MEMBERS, Trees

LEAST_SAMPLE, MOST_JUDGED = 20_000, 30_000
ROWS_OF_A_CLASS = 20  # that every sample has, if there are so many


def most_rows(columns: int) -> int:
    """That any member learns from."""
    return max(Trees.cells // columns, LEAST_SAMPLE)


@dataclass
class Training:
    rows: Batch
    targets: Tensor  # (n,) positions among the classes, or numbers
    classes: int  # 0 for a number
    seed: int
    progress: bool
    models: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)  # for the rows that are `judged`
    judged: Tensor | None = None  # (m,) positions among the rows
    notes: list[str] = field(default_factory=list)

    def run(self, columns: dict[str, list[int]], device: torch.device) -> Tensor:
        """Fit these members, each to its columns, and give the rows that are judged. Some members may refuse."""
        order, refusals = self._order(), {}
        for name in tracked(list(columns), "Fitting the members" if self.progress else None):
            try:
                with collected_notes():  # the weights tell how it did
                    self._add(name, columns[name], order, device)
            except InputError as error:
                refusals[name] = error
        if self.judged is None:
            raise next(iter(refusals.values()))
        for name, refusal in refusals.items():
            tell(f'The member "{name}" was left out: {refusal}')
        return self.judged

    def _order(self) -> Tensor:
        """At random, but with some rows of each class first. A sample is the first so many."""
        order = shuffled(np.arange(len(self.targets)), len(self.targets), self.seed)
        if self.classes:
            is_late = places_in_class(self.targets.cpu().numpy()[order]) >= ROWS_OF_A_CLASS
            order = order[is_late.argsort(kind="stable")]
        return torch.from_numpy(order)

    def _add(self, name: str, columns: list[int], order: Tensor, device: torch.device) -> None:
        member, total = MEMBERS[name], len(order)
        rows = Batch(self.rows.table.only(columns), self.rows.y, self.rows.weights)
        width = 1 if isinstance(rows.table.cells, SparseRows) else len(columns)
        outputs = self.classes if self.classes > 2 else 1
        sample = order[: max(member.cells // (width * outputs), LEAST_SAMPLE, ROWS_OF_A_CLASS * outputs)].sort().values
        own = rows if len(sample) == total else rows.take(sample)
        with device:
            unfitted = member.build(bool(self.classes), self.seed, self.progress)
        model, held = member.fit(unfitted, own)

        judged = self.judged
        if judged is None:
            judged = sample if held is None else sample[held]
            judged = judged[sample_rows(len(judged), MOST_JUDGED, self.seed)]
        is_learnt = torch.isin(judged, sample)
        parts = [member.output(model, rows.take(judged[~is_learnt]).table)] if not is_learnt.all() else []
        if is_learnt.any():
            parts.append(member.held_out(model, own, torch.searchsorted(sample, judged[is_learnt])))
        self.outputs[name] = torch.cat(parts)[is_learnt.argsort(stable=True).argsort().to(device)]
        self.models[name], self.judged = model, judged
        if len(sample) < total:
            self.notes.append(f'The member "{name}" learnt from a random {len(sample):,} of the {total:,} rows.')
