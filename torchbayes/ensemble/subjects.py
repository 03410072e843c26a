"""Whose rows an ensemble's are, and how what is known of a subject moves its prediction."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from torchbayes.core.bounds import TINY
from torchbayes.core.levels import Coded, Level, code_numbers, ordered
from torchbayes.core.notes import Topic, TopicalNote
from torchbayes.core.repeats import cell_hashes, find_repeats
from torchbayes.core.table import Column, Table
from torchbayes.core.validation import Structure, with_columns
from torchbayes.ensemble.training import Training


@dataclass(frozen=True)
class FoundGroups:
    groups: Tensor  # (n,) codes
    fingerprint: list[int]  # the columns by which new rows of a group are known, if any
    names: list[int]  # the columns of labels that only name the groups
    firsts: Tensor  # (m,) the rows that are no copy of an earlier one, target and all
    copy_of: Tensor  # (n,) positions among those
    note: str

    @property
    def are_copies(self) -> bool:
        """Whether each group is one row and its copies."""
        return len(self.firsts) == int(self.groups.max()) + 1

    def applied_to(self, training: Training) -> Training:
        """The training without the copies, and with the groups as one more column."""
        rows, structure = training.rows, training.structure
        if not self.are_copies:
            structure = replace(structure, groups=rows.table.width)
            rows = replace(rows, table=with_columns(rows.table, ["(groups)"], [self.groups]))
        return replace(training, rows=rows, structure=structure).take(self.firsts)

    def with_copies(self, judged: Tensor, held: Tensor) -> tuple[Tensor, Tensor]:
        """Rows of that training (m,) and their held-out outputs -> the same among all rows, copies too."""
        places = judged.new_full((len(self.firsts),), -1).index_copy_(
            0, judged, torch.arange(len(judged), device="cpu")
        )
        rows = (places[self.copy_of] >= 0).nonzero()[:, 0]
        return rows, held[places[self.copy_of[rows]]]


def groups_found_in(training: Training) -> FoundGroups | None:
    table, y, columns = training.rows.table, training.rows.y, sorted(training.plain + training.text)
    if not (repeats := find_repeats(table, columns, y.coded(0) if training.job.classes else y.column(0))):
        return None
    count = int(repeats.groups.max()) + 1
    names = [column for column in columns if _names_groups(table.column(column), repeats.groups, count)]
    names = names if len(names) < len(columns) else []
    whole_rows = cell_hashes(table, columns).sum(1) ^ cell_hashes(y, [0])[:, 0]
    _, firsts, copy_of = np.unique(whole_rows, return_index=True, return_inverse=True)
    order = firsts.argsort()
    copies = (
        f", and {table.rows - len(firsts):,} exact copies were not counted again" if len(firsts) < table.rows else ""
    )
    note = (
        f"{repeats.describe(table, len(columns))}. Each group was held out whole{copies}. "
        "groups=False takes the rows as independent."
    )
    rows = map(torch.from_numpy, (repeats.groups, firsts[order], order.argsort()[copy_of]))
    groups, kept, originals = rows
    return FoundGroups(
        groups, names[:1] or repeats.fingerprint, names, kept, originals, TopicalNote.on(Topic.FOUND_GROUPS, note)
    )


def subjects_of(table: Table, structure: Structure, fingerprint: list[int]) -> Coded | None:
    if fingerprint:
        return code_numbers(
            torch.from_numpy((cell_hashes(table, fingerprint).sum(1) >> np.uint64(11)).astype(np.int64))
        )
    return None if structure.groups is None else table.coded(structure.groups)


def _names_groups(column: Column, groups: np.ndarray, count: int) -> bool:
    """Whether a column has about one label for each group."""
    if not isinstance(column, Coded):
        return False
    pairs = len(np.unique(groups * len(column.levels) + column.codes.numpy()))
    return pairs <= 1.25 * min(count, len(column.levels))


# Prior precisions of an effect to choose among, in units of one row's.
PRECISIONS = (*(2.0**power for power in range(-6, 9)), 1e12)


@dataclass(frozen=True)
class Predicted:
    """Of n rows. An effect adds to a number, or to the log odds; or it is a share of an amount."""

    outputs: Tensor  # (n,), or (n, classes) of log probabilities
    targets: Tensor  # (n,)
    is_share: bool

    @property
    def bases(self) -> Tensor:
        """(n,) what an effect of 1 adds."""
        return self.outputs.clamp_min(TINY) if self.is_share else torch.ones_like(self.targets)

    def derivatives(self) -> tuple[Tensor, Tensor]:
        """The log-likelihood's gradient and curvature in an effect: (n, outputs) each."""
        if self.outputs.ndim == 1:
            return (self.targets - self.outputs)[:, None], self.bases[:, None]
        chances = self.outputs.exp()
        return one_hot(self.targets, chances.shape[1]) - chances, 2 * chances * (1 - chances)

    def loss(self, effects: Tensor) -> Tensor:
        outputs = moved(self.outputs, effects, self.bases)
        if outputs.ndim == 1:
            return ((outputs - self.targets).square() / (self.bases + self.bases.mean() / 100)).mean()
        return -outputs.gather(1, self.targets[:, None]).mean()


def moved(outputs: Tensor, effects: Tensor, bases: Tensor) -> Tensor:
    return outputs + effects[:, 0] * bases if outputs.ndim == 1 else (outputs + effects).log_softmax(1)


@dataclass(frozen=True)
class SubjectEffects:
    """Each known subject's random effect. Its fields are JSON."""

    levels: list[Level]
    effects: list[list[float]]  # (subjects, outputs)
    narrowing: list[float]  # (subjects,) of each one's intervals, against a new subject's
    is_share: bool = False  # of the prediction. Otherwise an effect on a number is for each unit of any exposure

    @classmethod
    def learnt(
        cls, subjects: Coded, fitted: Predicted, held_rows: Tensor, held: Predicted, fewest: int
    ) -> "SubjectEffects":
        """From all rows' errors under the fit, and some rows' (m,) when their subjects were held out.

        The precision is that under which each of those is best predicted from its subject's others. A subject of
        under the `fewest` rows is not kept.
        """
        levels = ordered(subjects.levels)
        codes = subjects.positions_in(levels).to(fitted.outputs.device)

        def sums(values: Tensor, codes: Tensor) -> Tensor:
            return values.new_zeros(len(levels), values.shape[1]).index_add_(0, codes, values)

        held_codes, unit = codes[held_rows], float(held.derivatives()[1].mean())
        gradients, of_others = (sums(part, held_codes)[held_codes] - part for part in held.derivatives())
        losses = torch.stack([held.loss(gradients / (of_others + each * unit)) for each in PRECISIONS])
        precision = PRECISIONS[int(losses.argmin())]
        gradients, curvatures = (sums(part, codes) for part in fitted.derivatives())
        effects = gradients / (curvatures + precision * unit)

        def variance(rows: Tensor) -> Tensor:
            """Of a known subject's error, in units of the noise's, which is `precision` times the effects'."""
            return 1 + 1 / (precision + rows / unit)

        # Scaled to what the held-out rows bore out, when each knew its subject's others.
        scale = losses.min() / losses[-1].clamp_min(TINY) / variance(of_others[:, 0]).mean()
        narrowing = (scale * variance(curvatures[:, 0])).clamp(TINY, 1).sqrt()
        is_kept = codes.bincount(minlength=len(levels)) >= fewest
        kept = list(compress(levels, is_kept.tolist()))
        return cls(kept, effects[is_kept].tolist(), narrowing[is_kept].tolist(), fitted.is_share)

    def state(self) -> dict[str, Any]:
        return dict(vars(self))

    def applied(self, outputs: Tensor, subjects: Coded, exposures: Tensor) -> Tensor:
        return moved(outputs, self.of(subjects, outputs)[0], outputs if self.is_share else exposures)

    def of(self, subjects: Coded, like: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's effect (n, outputs) and narrowing (n,); 0 and 1 for a new subject's."""
        codes = subjects.positions_in(self.levels).tolist()
        effects = like.new_tensor([self.effects[code] if code >= 0 else [0.0] * len(self.effects[0]) for code in codes])
        return effects, like.new_tensor([self.narrowing[code] if code >= 0 else 1.0 for code in codes])
