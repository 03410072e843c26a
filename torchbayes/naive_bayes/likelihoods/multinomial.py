"""Columns that count the words of a document, and columns of free text."""

import copy
import hashlib
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.arrays import SparseRows
from torchbayes.core.bounds import FEWEST_SHARING
from torchbayes.core.devices import can_peek, require_in_graph
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Level
from torchbayes.core.pickling import as_extra_state
from torchbayes.core.roles import words
from torchbayes.core.table import Table
from torchbayes.evidence.conjugate import dirichlet_log_evidence
from torchbayes.naive_bayes.likelihoods.base import DirichletPrior, Features, LabelledRows, log_shares
from torchbayes.naive_bayes.likelihoods.categorical import CategoricalFeatures
from torchbayes.naive_bayes.likelihoods.slots import Levels, slots_among, sparse_counts, sparse_product


class TextFeatures(CategoricalFeatures):
    """A categorical column whose levels are its vocabulary, and of which a row has several.

    A word counts once in a document. Words come in bursts, so a repeat is little fresh evidence. In the saved
    state, a digest stands for each word that under five rows have.
    """

    has_digests = False

    def get_extra_state(self) -> Tensor:
        is_rare = iter(
            (self.counts.reshape(len(self.counts), -1).sum(1) < FEWEST_SHARING).tolist() if self.levels else ()
        )
        levels = [[_digest(word) if next(is_rare) else word for word in vocabulary] for vocabulary in self.levels]
        return as_extra_state({"columns": self.columns, "levels": levels})

    def set_extra_state(self, state: Tensor) -> None:
        super().set_extra_state(state)
        self.has_digests = any(is_digest(word) for vocabulary in self.levels for word in vocabulary)

    def add(self, other: Self) -> None:
        self.levels, other = self._named_as(other.levels), copy.copy(other)
        other.levels, self.has_digests = other._named_as(self.levels), self.has_digests or other.has_digests
        super().add(other)

    def subtract(self, part: Self) -> None:
        self.levels = self._named_as(part.levels)
        super().subtract(part)

    def _named_as(self, theirs: Levels) -> list[list[Level]]:
        """Our levels, with their words in place of those words' digests."""
        named: list[dict[Any, Any]] = [
            {_digest(word): word for word in vocabulary if self.has_digests} for vocabulary in theirs
        ]
        return [
            [words.get(word, word) for word in vocabulary] for vocabulary, words in zip(self.levels, named, strict=True)
        ]

    def count(self, rows: LabelledRows) -> None:
        levels, documents = self._documents(rows.table)
        self._keep(
            torch.cat([sparse_counts(each, rows.labels, rows.weights, rows.classes) for each in documents]), levels
        )

    def shares(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        levels, documents = self._documents(table)
        slots = slots_among(self._named_as(levels) if self.has_digests else self.levels, levels, self.device)
        by_word = self._by_our_slot(prior, used)[slots].split([len(vocabulary) for vocabulary in levels])
        return torch.stack([sparse_product(*pair) for pair in zip(documents, by_word, strict=True)], dim=1)

    def log_likelihood(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        return self.shares(table, prior, used).sum(1)

    def traceable_log_likelihood(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        raise InputError("A model with a column of free text cannot be compiled or exported: a tensor holds no text.")

    def _documents(self, table: Table) -> tuple[Levels, list[SparseRows]]:
        """For each column, the words in this table, and which of them each row has."""
        levels, documents = [], []
        for column in self.columns:
            cells, vocabulary = table.coded(column), dict[str, int]()
            by_text = [_positions(text, vocabulary) for text in cells.levels]
            by_row = [by_text[code] for code in cells.codes.tolist()]
            offsets = torch.from_numpy(np.cumsum([0, *map(len, by_row)]))
            entries = torch.from_numpy(np.concatenate(by_row))
            levels.append([*vocabulary, None])  # the spare slot keeps a column without any word from being empty
            documents.append(
                SparseRows(offsets, entries, torch.ones_like(entries, dtype=torch.int8), len(vocabulary) + 1)
            )
        return levels, documents


def is_digest(word: object) -> bool:
    return str(word).startswith("#")  # as no word does


def _digest(word: object) -> str:
    return (
        str(word)
        if is_digest(word)
        else "#" + hashlib.blake2b(str(word).encode(errors="replace"), digest_size=6).hexdigest()
    )


def _positions(text: Level | None, vocabulary: dict[str, int]) -> NDArray[np.int64]:
    """Of a text's words in a vocabulary, which gains the new ones. They rise, as a CSR matrix's columns must."""
    found = {vocabulary.setdefault(word, len(vocabulary)) for word in words("" if text is None else str(text))}
    return np.array(sorted(found), dtype=np.int64)


class MultinomialFeatures(Features):
    """`counts` is (columns, classes). Together the columns are one distribution, of each word in a row's sequence."""

    def count(self, rows: LabelledRows) -> None:
        self.counts = sparse_counts(self._sparse(rows.table), rows.labels, rows.weights, rows.classes)

    def shares(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        counts = self._sparse(table).dense().to(self.counts)[..., None]
        return (counts * self.linear_form(prior, used)[1]).where(counts > 0, 0.0)

    def linear_form(self, prior: DirichletPrior, used: Tensor) -> tuple[Tensor, Tensor]:
        """The log-likelihood of an empty row (classes,), and what each word adds (columns, classes)."""
        smoothed = self.counts + prior.pseudo_count()
        if can_peek(used) and used.all():
            return torch.zeros_like(smoothed[0]), log_shares(smoothed, smoothed.sum(0), len(used))
        # The words that are used share out, class by class, what the others leave.
        pooled = self._counts(pooled=True) + prior.pseudo_count()
        pooled = log_shares(pooled, pooled.sum(), len(used))
        left = pooled.masked_fill(~used[:, None], -torch.inf).logsumexp(0)
        of_all_classes = log_shares(smoothed, (smoothed * used[:, None]).sum(0), used.sum()) + left
        return torch.zeros_like(smoothed[0]), of_all_classes.where(used[:, None], pooled)

    def log_likelihood(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        return sparse_product(self._sparse(table), self.linear_form(prior, used)[1])

    def traceable_log_likelihood(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        counts = table.numbers(self.columns).to(self.counts).nan_to_num(0)
        weights = self.linear_form(prior, used)[1]
        require_in_graph(counts >= 0, "A count cannot be negative.")
        impossible = weights.isinf()
        return (counts @ weights.masked_fill(impossible, 0)).masked_fill(counts @ impossible.double() > 0, -torch.inf)

    def log_evidence(self, prior: DirichletPrior, *, pooled: bool = False) -> Tensor:
        """Of each word against all the others together."""
        counts = self._counts(pooled)
        others = max(len(counts) - 1, 1) * prior.level
        both = torch.stack([counts, (counts.sum(0) - counts).clamp_min(0)], dim=-1)
        return dirichlet_log_evidence(both, counts.new_tensor([prior.level, others])).sum(1)

    def total_log_evidence(self, prior: DirichletPrior) -> Tensor:
        return dirichlet_log_evidence(self.counts.T, prior.level).sum()

    def count_vectors(self) -> tuple[Tensor, Tensor, Tensor]:
        totals = self.counts.sum(0)
        return self.counts.flatten(), totals, torch.full_like(totals, len(self.counts))

    def _sparse(self, table: Table) -> SparseRows:
        whole = isinstance(table.cells, SparseRows) and table.width == len(self.columns)
        rows = table.cells if whole else SparseRows.of(table.numbers(self.columns).double().nan_to_num(0))
        assert isinstance(rows, SparseRows)
        if len(rows.values) and rows.values.min() < 0:
            row, index = rows.locate(int(rows.values.argmin()))
            raise InputError(f"{table.place(self.columns[index], row)}: a count cannot be negative.")
        return rows
