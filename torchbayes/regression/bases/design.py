"""A user's inputs -> the design matrix Phi, a chunk of rows at a time."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import pad

from torchbayes.core.arrays import as_numbers, require_finite
from torchbayes.core.batches import Batch
from torchbayes.core.conversion import as_regressors
from torchbayes.core.devices import can_peek, chunk_rows, is_tracing, row_chunks
from torchbayes.core.drift import LEEWAY, beyond
from torchbayes.core.encoder import Encoder, levels_of
from torchbayes.core.errors import InputError
from torchbayes.core.levels import MOST_LEVELS
from torchbayes.core.notes import Topic, TopicalNote, tell
from torchbayes.core.pickling import Stateful
from torchbayes.core.table import Table
from torchbayes.regression.bases.fixed import MOST_FUNCTIONS
from torchbayes.regression.bases.survey import ColumnSurvey
from torchbayes.regression.features import DesignRows, Groups, Term
from torchbayes.regression.posterior import Posterior

# The codes of a level that training never saw, and of a missing cell in a column that had some in training.
UNSEEN, MISSING = -1, -2


class Beyond(NamedTuple):
    """Rows that lie beyond the training range, and the first such cell."""

    rows: int
    row: int
    column: int
    fault: str


@dataclass(frozen=True)
class Residuals:
    """What a fit to n rows leaves to be explained."""

    table: Table
    features: DesignRows
    targets: Tensor  # (n, T)
    counts: Tensor  # (n,)
    weights: Tensor  # (functions, T)
    alphas: Tensor  # (functions,)
    gradients: Tensor  # (n, T) of each row's log-likelihood in its predictor
    curvatures: Tensor  # (n, T)
    gram: Tensor  # (p, p) of the dense functions, weighted by the curvatures' mean over the outputs
    noise_is_free: bool  # whether a better fit would raise the curvatures


class SampleFit(Protocol):
    """A fit to a sample of the rows."""

    def residuals(self) -> Residuals: ...

    def gain_over(self, other: Self) -> float:
        """In nats: of the evidence or, if that is less, of the rows that the validation holds out."""

    def refitted(self, kept: int, added: Tensor, least_noise: float = 0.0) -> Self:
        """After the design has put new dense functions, `added` (k, n), behind its first `kept`.

        The noise variance keeps at least the share `least_noise` of what it is.
        """


AnyTrial = TypeVar("AnyTrial", bound=SampleFit)


class Design(Stateful, ABC):
    """A basis, with what it has learnt of a table's columns."""

    fixed: ClassVar[bool]  # whether the functions are known before any target is
    most_levels: ClassVar[int] = MOST_FUNCTIONS
    takes_gaps: ClassVar[bool] = True
    _described_by: ClassVar[tuple[str, ...]] = ("row_shape", "dates", "gapped", "forward_variance")
    # What later rows' errors showed: the predictor's variance for each unit of time ahead, and their mean time ahead.
    forward_variance: Sequence[float] = ()
    mapped: Tensor  # (2, d) the values that go to -1 and 1
    seen: Tensor  # (2, d) the least and greatest training values

    def __init__(self, basis: nn.Module, **buffers: torch.dtype) -> None:
        super().__init__(mapped=torch.float64, seen=torch.float64, **buffers)
        self.basis, self.encoder = basis, Encoder("x")
        self.row_shape: list[int] = []  # where rows are images or sequences, for a user's module
        self.dates: list[int] = []  # the columns that count days since 1970
        self.gapped: list[int] = []  # the columns that had missing cells in training

    # What each kind of design gives

    @abstractmethod
    def features(self, numbers: Tensor, codes: Tensor) -> DesignRows:
        """Phi of the numeric columns (n, d) and the codes of the others (n, c). Its first function is 1."""

    @abstractmethod
    def groups(self, features: DesignRows) -> Groups:
        """Of the functions that these features have."""

    @abstractmethod
    def terms(self, functions: int) -> list[Term]:
        """All of so many functions but the constant."""

    @abstractmethod
    def omitted_variance(self, table: Table, features: DesignRows, posterior: Posterior) -> Tensor:
        """Of the predictor, from what the functions cannot say: an unseen level, or a missing number. (n, T)."""

    @abstractmethod
    def tolerance(self, rows: float) -> float:
        """In nats: a gain in evidence that is too small to iterate for."""

    def build(self, table: Table, targets: Tensor, counts: Tensor | None) -> None:
        """Make the first functions, from a sample of the rows with their targets (n, T)."""

    def grow(self, trial: AnyTrial) -> AnyTrial:
        """Add the functions that the evidence wants."""
        return trial

    def lean_state(self) -> dict[str, Tensor]:
        """Smaller entries for the state dict, which lose nothing."""
        return {}

    # Learning the columns

    def survey(self, batch: Batch) -> ColumnSurvey:
        table = batch.table.dense()
        table.require_no_infinity()
        return ColumnSurvey.of(batch, levels_of(table, self.most_levels, self.encoder.aside))

    def learn(self, head: Table, surveys: Sequence[ColumnSurvey], input_range: Any) -> None:
        """Fix the columns and the map to [-1, 1], and refuse what cannot be fitted, before any of it is built."""
        self.encoder.learn(head, [survey.levels for survey in surveys], self.most_levels)
        self.row_shape = list(head.row_shape)
        self.dates = list(head.dates)
        self.gapped = torch.stack([survey.gaps for survey in surveys]).any(0).nonzero()[:, 0].tolist()
        lows, highs = torch.stack([survey.ends for survey in surveys]).to(self.device).unbind(1)
        seen = self.encoder.in_local_time(torch.stack([lows.amin(0), highs.amax(0)])[:, self.encoder.numeric])
        self.forward_variance = ()
        self.seen = seen.where(seen.isfinite(), 0.0)  # a column without a number is a constant
        self.mapped = self.seen if input_range is None else self._given_range(input_range)
        has_levels = any(len(levels) > 1 for levels in self.encoder.levels)
        if head.width and torch.equal(self.mapped[0], self.mapped[1]) and not has_levels:
            one_row = sum(survey.rows for survey in surveys) == 1
            what = "has only one row (one sample)" if one_row else "is constant"
            raise InputError(f"x {what}, so there is no curve to fit. It needs at least two different values.")

    def follow(self, batch: Batch, *, fixed_range: bool) -> None:
        """Take in the range of further rows."""
        ends = ColumnSurvey.of(batch, {}).ends.to(self.device)
        self._extend(self.encoder.in_local_time(ends[:, self.encoder.numeric]))

    def fingerprint(self) -> str:
        """The same for two bases only if they make the same functions."""
        return digest(f"{self.basis!r}{self.extra_repr()}", self.basis)

    def join(self, other: Self) -> None:
        """Take in another's training range, if both make the same Phi of the same row."""
        if self.fingerprint() != other.fingerprint():
            raise InputError("The two models have different bases.")
        if not self.encoder.width:
            self.load_state_dict(other.state_dict())
        if (self.encoder.names, self.encoder.columns()) != (other.encoder.names, other.encoder.columns()):
            raise InputError("The two models were fitted on different columns, or on different levels of one.")
        self._extend(other.seen.to(self.seen))

    def _given_range(self, input_range: Any) -> Tensor:
        given = as_numbers(input_range, "input_range").to(self.seen)
        columns = self.seen.shape[1]
        given = given[:, None] if given.ndim == 1 else given
        shaped = len(given) == 2 and given.shape[1] in (1, columns)
        if not (shaped and given.isfinite().all() and (given[0] < given[1]).all()):
            raise InputError(
                f"input_range must be (low, high), each a number or {columns} of them, with low below high."
            )
        return given.expand_as(self.seen).clone()

    def _extend(self, seen: Tensor) -> None:
        self.seen = torch.stack([self.seen[0].minimum(seen[0]), self.seen[1].maximum(seen[1])])

    # Reading rows

    def unchecked(self, x: Any) -> Table:
        return as_regressors(x, "x")

    def table(self, x: Any) -> Table:
        return self.encoder.checked(self.unchecked(x), or_nan=self.takes_gaps)

    def codes(self, table: Table) -> Tensor:
        """(n, c), each a level's position, UNSEEN or MISSING."""
        codes = self.encoder.codes(table)
        for index, column in enumerate(self.encoder.categorical):
            if column in self.gapped:
                codes[:, index] = codes[:, index].masked_fill(table.is_missing(column).to(self.device), MISSING)
        return codes

    def forward(self, table: Table) -> DesignRows:
        encoder = self.encoder
        features = self.features(encoder.numbers(table), self.codes(table))
        if encoder.subjects:
            features = replace(features, codes=encoder.subject_codes(table))
        exposures = encoder.exposures(table)
        return features if exposures is None else replace(features, offsets=exposures.log())

    # The subjects' random effects come after a design's own functions, as codes.

    def all_groups(self, features: DesignRows) -> Groups:
        groups, subjects = self.groups(features), len(self.encoder.subjects)
        if not subjects:
            return groups
        of_function = pad(groups.of_function, (0, subjects), value=len(groups.kinds))
        return Groups(of_function, torch.cat([groups.kinds, groups.kinds.max()[None] + 1]), subjects)

    def all_terms(self, functions: int) -> list[Term]:
        subjects = self.encoder.subjects
        terms = self.terms(functions - len(subjects))
        if not subjects:
            return terms
        of_subjects = torch.arange(functions - len(subjects), functions, device=self.device)
        return [
            *terms,
            Term((self.encoder.name(self.encoder.places["groups"]),), of_subjects, (np.array(subjects, object),)),
        ]

    def later_variance(self, table: Table) -> Tensor | float:
        """Of the predictor, for rows past the training times: (n, 1)."""
        if not self.forward_variance:
            return 0.0
        rate, usual = self.forward_variance
        if (time := self.encoder.places["time"]) not in self.encoder.numeric:
            return rate * usual
        position = self.encoder.numeric.index(time)
        return rate * beyond(self.encoder.numbers(table)[:, position, None], *self.seen[:, position].tolist()).abs()

    def chunks(self, table: Table) -> Iterator[tuple[slice, Table, DesignRows]]:
        """Runs of rows, each with its part of the table and of Phi. The first chunk tells how wide they are."""
        if is_tracing():
            yield slice(0, None), table, self(table)
            return
        start, size, total = 0, 1_024, torch.zeros((), dtype=torch.float64, device=self.device)
        while start < table.rows:
            chunk = slice(start, min(start + size, table.rows))
            part = table.part(chunk)
            features = self(part)
            self._require_few_functions(features.dense.shape[1])
            total += features.dense.detach().sum()  # in place, as `Rows.add_up` explains
            if can_peek(total) and not math.isfinite(total):
                require_finite(features.dense, f"The basis of x from row {start} on")
            yield chunk, part, features
            start = chunk.stop
            size = self._chunk_rows(features.dense.shape[1])
        if not math.isfinite(total):  # a GPU is asked once, and not for each chunk
            raise InputError("The basis of x holds a value that is NaN or infinite.")

    def _chunk_rows(self, functions: int) -> int:
        return chunk_rows(functions, self.device, least=8 * functions)

    def _require_few_functions(self, functions: int) -> None:
        if functions > MOST_FUNCTIONS:
            raise InputError(
                f"{type(self.basis).__name__} of these {self.encoder.width} columns would have {functions:,} "
                f"functions, and the most is {MOST_FUNCTIONS:,}. Use AdditiveBasis, or a smaller basis."
            )

    def scaled(self, numbers: Tensor) -> Tensor:
        """Mapped to [-1, 1]; a column that was constant is 0: (n, d) -> (n, d)."""
        low, high = self.mapped
        return (2 * (numbers - low) - (high - low)) / (high - low).where(high > low, torch.inf)

    def covariates(self, table: Table) -> Tensor:
        """What the noise may depend on: (n, k) in [-1, 1]."""
        if any(len(levels) > MOST_LEVELS for levels in self.encoder.levels):
            raise InputError(
                f'noise_variance="varying" takes up to {MOST_LEVELS} levels a column. Use likelihood="auto".'
            )
        scaled = self.scaled(self.encoder.numbers(table)).nan_to_num(0.0).clamp(-1, 1)
        return torch.cat([scaled, self.encoder.indicators(table)], dim=1)

    def in_own_units(self, column: int, values: Tensor) -> NDArray[Any]:
        """A numeric column's values (k,), as dates if it holds dates."""
        numbers = values.detach().cpu().numpy()
        return np.round(numbers * 86_400).astype("datetime64[s]") if column in self.dates else numbers

    # Rows beyond the training range

    def _outside(self, table: Table) -> Tensor:
        """The cells of the numeric columns that lie well beyond the training range: (n, d) bool."""
        low, high = self.seen
        if (time := self.encoder.structure.time) in self.encoder.numeric:  # later times are what the model is for
            high = high.index_fill(0, torch.tensor(self.encoder.numeric.index(time), device=self.device), torch.nan)
        parts = (self.encoder.numbers(table.part(chunk)) for chunk in row_chunks(table.rows, table.width, self.device))
        low, high = low.lerp(high, -LEEWAY), low.lerp(high, 1 + LEEWAY)
        return torch.cat([(part < low) | (part > high) for part in parts])

    def beyond_range(self, table: Table) -> Beyond | None:
        outside = self._outside(table)
        if not outside.any():
            return None
        rows = int(outside.any(1).sum())
        row, index = divmod(int(outside.flatten().byte().argmax()), outside.shape[1])
        column = self.encoder.numeric[index]
        value = self.encoder.numbers(table.take(slice(row, row + 1)))[:, index]
        shown = self.in_own_units(column, torch.cat([value, self.seen[:, index]]))
        texts = np.datetime_as_string(shown, "auto") if column in self.dates else [f"{each:g}" for each in shown]
        return Beyond(rows, row, column, "{} is outside {} to {}".format(*texts))

    def warn_of_extrapolation(self, table: Table) -> None:
        if found := self.beyond_range(table):
            tell(extrapolating(found.rows, table.rows, f"{table.place(found.column, found.row)}: {found.fault}"))


def extrapolating(beyond: int, rows: int, first: str) -> str:
    text = f"Extrapolating for {beyond:,} of {rows:,} rows, where the error bars hold only if the basis does. {first}."
    return TopicalNote.on(Topic.EXTRAPOLATION, text)


def digest(text: str, module: nn.Module) -> str:
    hashed = hashlib.sha256(text.encode())
    for tensor in module.state_dict().values():
        if tensor.numel():
            hashed.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
    return hashed.hexdigest()


def spread_of(functions: Tensor, posterior: Posterior) -> Tensor:
    """The expected square of one more weight like these: (k,) -> (T,)."""
    return (posterior.weights[functions].square() + posterior.variances()[functions]).sum(0) / max(len(functions), 1)
