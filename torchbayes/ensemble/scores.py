"""Free text, and categories of many levels, as numbers: what a ridge regression on that column alone predicts.

A training row gets the score of a regression that has not seen it, so the members learn how far a score can be trusted.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.bounds import FEWEST_SHARING, TINY
from torchbayes.core.levels import Coded, Level, ordered
from torchbayes.core.pickling import Stateful
from torchbayes.core.roles import InputColumn, Kind, words
from torchbayes.core.sampling import folds_of
from torchbayes.core.validation import Folds

Floats = NDArray[np.float64]

FOLDS = 5
MOST_PHRASES = 50_000
RIDGES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)  # in rows; the first fold chooses one
LEAST_VARIANCE = 0.1  # of a phrase's weight, as a share of what the ridge alone allows
MOST_STEPS = 40


class WordEffects(NamedTuple):
    phrases: list[str]
    labels: list[Any]  # of the outcomes
    weights: Floats  # (outcomes, phrases) what each adds to a text of unit length
    shares: Floats  # (phrases,) of the texts that have each


class ColumnScore(Stateful):
    """Its functions are each level's indicator, and the TF-IDF of the words and pairs of words that labels share."""

    _described_by = ("levels", "phrases", "outcomes")
    rarities: Tensor  # (phrases,) inverse document frequencies
    weights: Tensor  # (levels + phrases, outputs)
    ends: Tensor  # (2, outputs) of the training rows' scores. The members know nothing beyond them.

    def __init__(self, outcomes: Sequence[int] = (0, 1)) -> None:
        super().__init__(rarities=torch.float32, weights=torch.float32, ends=torch.float64)
        self.outcomes = list(outcomes)  # the classes that the outputs are for; one output falls and rises for two
        self.levels: list[Level] = []  # none for free text
        self.phrases: list[str] = []
        self._index()

    @property
    def column(self) -> InputColumn:
        return InputColumn.with_levels(self.levels) if self.levels else InputColumn(Kind.TEXT)

    def learn(self, cells: Coded, is_text: bool, targets: Floats, counts: Floats, folds: Folds, seed: int) -> Tensor:
        """From targets (n, outputs) and weights (n,). Returns each row's score by the folds without it, on the CPU."""
        from scipy import sparse

        phrases, sizes = [_phrases(label) for label in cells.levels], cells.codes.bincount(minlength=len(cells.levels))
        frequencies, in_rows = Counter(phrase for of_level in phrases for phrase in of_level), Counter[str]()
        for of_level, rows in zip(phrases, sizes.tolist(), strict=True):
            in_rows.update(dict.fromkeys(of_level, rows))
        # The weight of a level that one row has would give that row's target away.
        self.levels = [] if is_text else ordered(compress(cells.levels, (sizes > 1).tolist()))
        labels = sum(label is not None for label in cells.levels)
        shared = [
            phrase for phrase, count in frequencies.items() if 1 < count < labels and in_rows[phrase] >= FEWEST_SHARING
        ]
        self.phrases = sorted(sorted(shared, key=lambda phrase: (-frequencies[phrase], phrase))[:MOST_PHRASES])
        self.rarities = self.rarities.new_tensor([1 + np.log(labels / frequencies[each]) for each in self.phrases])
        self._index()
        rows, functions, values = map(np.concatenate, zip(*self._entries(cells.levels, phrases), strict=True))
        size = len(self.levels) + len(self.phrases)
        design = sparse.csr_array((values, (rows, functions)), (len(cells.levels), size))

        codes = cells.codes.cpu().numpy()
        held, trained = _holding_out_all(folds, seed)
        by_label = sparse.csr_array((counts, (codes, np.arange(len(codes)))), (len(cells.levels), len(codes)))
        centred = targets - counts @ targets / counts.sum()

        def fitted(rows: NDArray[np.bool_], ridges: Sequence[float]) -> Floats:
            """(functions, ridges, outputs)."""
            sums = np.tile(by_label @ (centred * rows[:, None]), len(ridges))
            each = np.repeat(ridges, centred.shape[1])
            found = ridge_weights(design, by_label @ rows, sums, each)
            if self.phrases:  # few of which matter, so take one step of EM towards a Laplace prior
                sizes, variances = np.abs(found[len(self.levels) :]), np.ones_like(found)
                variances[len(self.levels) :] = LEAST_VARIANCE + sizes / (2 * sizes.mean(0) + TINY)
                found = ridge_weights(design, by_label @ rows, sums, each / variances)
            return found.reshape(size, len(ridges), centred.shape[1])

        def scores(weights: Floats, rows: NDArray[np.bool_]) -> Floats:
            return (design @ weights)[codes[rows]]

        first, tried = held == 0, fitted(trained[0], RIDGES).swapaxes(0, 1)
        losses = [counts[first] @ np.square(scores(each, first) - centred[first]).sum(1) for each in tried]
        ridge, held_out = RIDGES[int(np.argmin(losses))], np.empty_like(centred)
        for fold, rows in enumerate(trained):
            held_out[held == fold] = scores(fitted(rows, [ridge])[:, 0], held == fold)
        self.weights = self.weights.new_tensor(fitted(np.ones(len(codes), bool), [ridge])[:, 0])
        self.ends = self.ends.new_tensor(np.stack([held_out.min(0), held_out.max(0)]))
        return torch.from_numpy(held_out)

    def forward(self, cells: Coded) -> Tensor:
        """(n, outputs), on the CPU. A label of which nothing is known scores 0."""
        weights, scores = self.weights.cpu().numpy(), np.zeros((len(cells.levels), self.weights.shape[1]))
        for rows, functions, values in self._entries(cells.levels, map(_phrases, cells.levels)):
            np.add.at(scores, rows, values[:, None] * weights[functions])
        return torch.from_numpy(scores.clip(*self.ends.cpu().numpy())[cells.codes.cpu().numpy()])

    def word_effects(self, labels: Sequence[Any]) -> WordEffects:
        rarities = self.rarities.double().cpu().numpy()
        weights = self.weights[len(self.levels) :].T.double().cpu().numpy() * rarities
        weights = np.concatenate([-weights, weights]) if len(weights) == 1 else weights
        return WordEffects(self.phrases, [labels[at] for at in self.outcomes], weights, np.exp(1 - rarities))

    def _entries(self, labels: Sequence[Level | None], phrases: Iterable[list[str]]) -> Iterator[tuple[Any, Any, Any]]:
        """Of the design matrix, for the levels and then the phrases: each one's label, function and value."""
        levels = np.array([self._levels.get(label, -1) for label in labels], np.int64)
        rows = np.flatnonzero(levels >= 0)
        yield rows, levels[rows], np.ones(len(rows))
        if known := self._phrases:
            pairs = [
                (row, known[phrase]) for row, of_level in enumerate(phrases) for phrase in of_level if phrase in known
            ]
            rows, functions = np.array(pairs, np.int64).reshape(-1, 2).T
            values = self.rarities.cpu().numpy()[functions].astype(np.float64)
            yield rows, len(self.levels) + functions, values / np.sqrt(np.bincount(rows, values**2))[rows]

    def _index(self) -> None:
        self._levels: dict[Level | None, int] = {level: at for at, level in enumerate(self.levels)}
        self._phrases = {phrase: at for at, phrase in enumerate(self.phrases)}

    def set_extra_state(self, state: Tensor) -> None:
        super().set_extra_state(state)
        self._index()


def ridge_weights(design: Any, counts: Floats, sums: Floats, ridges: Floats) -> Floats:
    """By conjugate gradients, for a sparse design (m, p), its rows' counts (m,) and summed targets (m, k): (p, k).

    The ridges are (k,) or (p, k). With one function to a row, the first step is exact.
    """
    diagonal = (design.power(2).T @ counts)[:, None] + ridges
    residuals = design.T @ sums
    weights, direction = np.zeros_like(residuals), residuals / diagonal
    size = first = (residuals * direction).sum(0)
    for _ in range(MOST_STEPS):
        if (size <= 1e-6 * first).all():
            break
        curved = design.T @ (counts[:, None] * (design @ direction)) + ridges * direction
        step = size / ((direction * curved).sum(0) + TINY)
        weights += step * direction
        residuals -= step * curved
        size, before = (residuals**2 / diagonal).sum(0), size
        direction = residuals / diagonal + size / (before + TINY) * direction
    return weights


def _phrases(label: Level | None) -> list[str]:
    single = words(label) if isinstance(label, str) else []
    return list(dict.fromkeys([*single, *map(" ".join, pairwise(single))]))


def _holding_out_all(folds: Folds, seed: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The earliest rows have no past to be scored from, so they are held out from one another."""
    held, trained = folds.held.numpy(), folds.trained.numpy()
    if (held >= 0).all():
        return held, trained
    parts = folds_of(np.zeros_like(held), FOLDS, seed)
    among = (held < 0) & (parts != np.arange(FOLDS)[:, None])
    return np.where(held < 0, len(trained) + parts, held), np.concatenate([trained, among])
