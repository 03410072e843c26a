"""From rows to fitted members, what each gives for the same held-out rows, and their weights from that.

Numbers are averaged. For classes, each member multiplies the classes' shares by its own odds, raised to its weight.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbayes.boosting.training import automatic_folds
from torchbayes.core.batches import Batch
from torchbayes.core.bounds import TINY
from torchbayes.core.errors import InputError
from torchbayes.core.jobs import tracked
from torchbayes.core.notes import collected_notes, tell
from torchbayes.core.sampling import places_in_class, sample_rows, shuffled
from torchbayes.core.table_model import LEAST_LOG
from torchbayes.core.validation import IndependentRows, Structure, with_columns
from torchbayes.ensemble.members import LEAST_SAMPLE, MEMBERS, FittedMember, Job, Member, MemberRows, Trees
from torchbayes.evidence.optimisation import log_loss_and_slopes, log_softmax, minimise

# Held-out outputs flatter a member that chose its terms on all rows, so a prior keeps the weights near the usual ones.
WEIGHT_DEVIATION = 0.12
LEAST_SHARE = 0.05  # of all weight, that earns a place

MOST_JUDGED = 30_000
ROWS_OF_A_CLASS = 20  # that every sample has, if there are so many


def pooled(outputs: Tensor, weights: Tensor, baseline: Tensor) -> Tensor:
    """(members, n) -> (n,), or (members, n, classes) -> (n, classes). `baseline` is the mean, or the log shares."""
    if outputs.ndim == 2:
        return weights @ outputs
    return log_softmax(torch.tensordot(weights, outputs.clamp_min(LEAST_LOG) - baseline, 1) + baseline).contiguous()


def learn_weights(
    outputs: Tensor, targets: Tensor, counts: Tensor, baseline: Tensor, usual: Tensor, rows: int | None = None
) -> Tensor:
    """The most probable under a Gaussian prior about the `usual` ones, with 0 for those that earn none: (members,).

    The held-out rows are worth so many independent `rows`, or by default their own number.
    """
    weights = torch.zeros_like(usual)
    kept = torch.ones_like(usual, dtype=torch.bool)
    while kept.sum() > 1:
        # What is usual for the members that have gone falls to the others.
        means = usual[kept] * usual.sum() / usual[kept].sum().clamp_min(1e-9)
        found = _most_probable(outputs[kept], targets, counts * (rows or len(counts)) / counts.sum(), baseline, means)
        if found.min() > LEAST_SHARE * found.sum():
            return weights.masked_scatter(kept, found)
        kept[kept.nonzero()[found.argmin()]] = False
    return kept.double()


def _most_probable(outputs: Tensor, targets: Tensor, counts: Tensor, baseline: Tensor, means: Tensor) -> Tensor:
    rows, of_classes = float(counts.sum()), outputs.ndim == 3
    terms = outputs.clamp_min(LEAST_LOG) - baseline if of_classes else outputs - targets
    terms = terms if of_classes else terms / terms.abs().max().clamp_min(TINY)

    def cost(weights: Tensor) -> tuple[Tensor, Tensor]:
        if of_classes:
            loss, slopes = log_loss_and_slopes(torch.tensordot(weights, terms, 1) + baseline, targets, counts)
            gradient = (terms * slopes).sum((1, 2))
        else:  # Gaussian errors, whose variance is summed out
            errors = weights @ terms / weights.sum()
            squares = counts @ errors.square() + TINY
            loss = rows / 2 * squares.log()
            gradient = rows * ((terms - errors) @ (counts * errors)) / (squares * weights.sum())
        prior_gradient = (weights - means) / WEIGHT_DEVIATION**2
        return (loss + prior_gradient @ (weights - means) / 2) / rows, (gradient + prior_gradient) / rows

    found = minimise(cost, means + 0.01, least=[1e-9] * len(means))
    return found if of_classes else found / found.sum()


def most_rows(columns: int) -> int:
    """The most rows that any member learns from."""
    return max(Trees.cells // columns, LEAST_SAMPLE)


@dataclass
class Training:
    rows: Batch
    structure: Structure
    targets: Tensor  # (n,) positions among the classes, or numbers
    job: Job
    plain: list[int]  # the columns of numbers, dates and categories
    text: list[int]
    monotone: dict[int, int] = field(default_factory=dict)  # by position
    models: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)  # for the rows that are judged
    notes: dict[str, str] = field(default_factory=dict)  # of some members

    def run(self, columns: dict[str, list[int]], device: torch.device) -> Tensor:
        """Fit these members, each to its columns, and give the rows (m,) that are judged. Some members may refuse."""
        order, refusals, fits = self._order(), {}, dict[str, _Fit]()
        judged = self._held_by_trees(columns, order) if "kernel" in columns else order
        for name in tracked(list(columns), "Fitting the members" if self.job.progress else None):
            try:
                with collected_notes():  # the weights tell how it did
                    fits[name] = self._fit(name, self.rows_of(columns[name]), order, judged, device)
            except InputError as error:
                refusals[name] = error
        if not fits:
            raise refusals[next(iter(columns))]
        for name, refusal in refusals.items():
            tell(f'The member "{name}" was left out: {refusal}')
        self.models = {name: fit.fitted.model for name, fit in fits.items()}
        with collected_notes():
            return self._judge(fits)

    def take(self, rows: Tensor) -> "Training":
        return replace(self, rows=self.rows.take(rows), targets=self.targets[rows])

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
        return order[:most].sort().values

    def _fit(self, name: str, rows: MemberRows, order: Tensor, judged: Tensor, device: torch.device) -> "_Fit":
        sample = self._sample(name, rows, order)
        with device:
            model = MEMBERS[name].build(self.job)
        taken, places = rows if len(sample) == len(order) else rows.take(sample), torch.isin(sample, judged).nonzero()
        return _Fit(MEMBERS[name].fit(model, self.job, taken, places[:, 0]), rows, sample)

    def _held_by_trees(self, columns: dict[str, list[int]], order: Tensor) -> Tensor:
        """The independent rows that they are going to hold out. The kernel's metric can learn from the others."""
        sample = self._sample("trees", self.rows_of(columns["trees"]), order)
        strata = self.targets[sample].cpu().numpy() if self.job.classes else np.zeros(len(sample), np.int64)
        return sample[automatic_folds(IndependentRows(), strata, len(sample), self.job.seed, of_trees=True).held >= 0]

    def rows_of(self, columns: list[int]) -> MemberRows:
        """A member takes groups, and a time that is none of its columns, as added ones."""
        places, added = {}, []
        for name in ("groups", "time", "exposure"):
            if (column := getattr(self.structure, name)) is not None:
                added += [] if column in columns else [(column, f"({name})")]
                places[name] = columns.index(column) if column in columns else len(columns) + len(added) - 1
        table = self.rows.table
        widened = with_columns(table.only(columns), [name for _, name in added], [table.column(at) for at, _ in added])
        monotone: Any = {columns.index(at): direction for at, direction in self.monotone.items() if at in columns}
        return MemberRows(
            replace(self.rows, table=widened), Structure(**places, added=len(added)), self.targets, monotone
        )

    def _judged(self, fits: dict[str, "_Fit"]) -> Tensor:
        """The rows that all these members can hold out, or did not learn from."""
        is_judged = torch.ones(len(self.targets), dtype=torch.bool, device="cpu")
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
    fitted: FittedMember
    rows: MemberRows  # all
    sample: Tensor  # the positions of those that it learnt from

    def outputs(self, member: Member, judged: Tensor) -> Tensor:
        is_learnt, parts = torch.isin(judged, self.sample), []
        if not is_learnt.all():
            parts.append(member.output(self.fitted.model, self.rows.batch.take(judged[~is_learnt]).table))
        if is_learnt.any():
            parts.append(self.fitted.held_out(torch.searchsorted(self.sample, judged[is_learnt])))
        return torch.cat(parts)[is_learnt.argsort(stable=True).argsort()]
