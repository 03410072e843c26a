"""The first functions of an additive basis: a term for each input or, of very many, for those that stand out.

With a prior variance for each column of a wide table, the evidence would pass through every row. Here all functions
share one variance, and those that are chosen get a free weight beside it.
"""

import math

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.core.encoder import Encoder
from torchbayes.core.notes import tell
from torchbayes.core.roles import names_rows
from torchbayes.core.settings import listing
from torchbayes.regression.bases.additive.functions import (
    DENSE_LEVELS,
    FEW_INPUTS,
    INDICATORS,
    MOST_NUMBERS,
    MOST_SCREENED_ROWS,
    PAIR_CYCLE_WAVES,
    PAIR_LEVELS,
    PAIR_WAVES,
    ROWS_PER_INPUT,
    WAVES,
    Functions,
    GroupKind,
    Wave,
    Waves,
    curve,
    shared_out,
    waves_per_curve,
    weighted_mean,
)
from torchbayes.regression.bases.additive.inputs import CYCLES, Readings
from torchbayes.regression.bases.design import MISSING

LEAST_NAMING_LEVELS = 20
# Each of the two ways chooses at most one function for so many rows.
ROWS_PER_CHOICE = 4


def chosen_numbers(numbers: Tensor, targets: Tensor, counts: Tensor) -> list[int]:
    """All numeric columns (n, d) or, if there are too many, a choice of them for the targets (n, T)."""
    (rows, columns), most = numbers.shape, MOST_NUMBERS
    if columns <= most:
        return list(range(columns))
    centred = (numbers.T - weighted_mean(numbers.T, counts)).nan_to_num(0.0)
    lines = centred / weighted_mean(centred.square(), counts).sqrt().clamp_min(TINY)
    told = f"x has {columns:,} numeric columns. AdditiveBasis uses {most:,}:"
    if rows > MOST_SCREENED_ROWS:
        tell(f"{told} those most correlated with y. Its error bars do not allow for that choice.")
        covariances = lines @ ((targets - weighted_mean(targets.T, counts).T) * counts[:, None])
        return sorted(covariances.norm(dim=1).topk(most).indices.tolist())
    # On so few rows the most correlated would be so by chance, and would then pass for signal.
    clear = outstanding(lines, targets, counts)
    tell(f"{told} the {len(clear):,} that stand out, and an even spread of the others.")
    spread = [index * columns // most for index in range(most)]
    return sorted(list(dict.fromkeys(clear + spread))[:most])


def is_wide(inputs: int, rows: int) -> bool:
    return inputs > FEW_INPUTS and rows <= min(ROWS_PER_INPUT * inputs, MOST_SCREENED_ROWS)


def screened_out(functions: Functions, readings: Readings, targets: Tensor, counts: Tensor) -> list[int]:
    """The inputs of a wide table of which no line, early wave or level stands out."""
    numbers, early = functions.lines.size, list[Wave]()
    for source, distinct in enumerate(functions.distinct):
        early += curve(source, range(1, min(1 + PAIR_WAVES, distinct)), cyclic=source >= numbers)
    with functions.device:
        waves = Waves()
    waves.learn(early, readings.places, counts)
    tried = torch.cat([functions.lines(readings.lines), waves(readings.places), functions.indicators(readings.codes)])
    owners = [*range(numbers), *waves.inputs.tolist(), *functions.indicators.inputs.tolist()]
    return sorted(set(owners) - {owners[each] for each in outstanding(tried, targets, counts)})


def naming_columns(encoder: Encoder, rows: int) -> list[int]:
    """The categories that have a level for nearly every row, by position. It tells that they are left out."""
    naming = [
        index for index, levels in enumerate(encoder.levels) if names_rows(len(levels), rows, LEAST_NAMING_LEVELS)
    ]
    if naming:
        names = listing(encoder.name(encoder.categorical[index]) for index in naming)
        tell(f"AdditiveBasis leaves out {names}: nearly every row has a different text there.")
    return naming


def add_numbers(functions: Functions, readings: Readings, counts: Tensor, outputs: int) -> None:
    """The constant, each number's line and curve, and the cycles."""
    numbers = len(readings.lines)
    cycles = [CYCLES[name] for _, name in functions.inputs.cycles]
    functions.lines.learn(readings.lines, counts)
    functions.places.learn(readings.places[:numbers], counts)
    functions.dense_groups = [
        (int(GroupKind.CONSTANT), [], 1),
        *((int(GroupKind.LINE), [each], 1) for each in range(numbers)),
    ]
    functions.pair_functions = [([1 + each] if functions.distinct[each] > 1 else []) for each in range(numbers)]
    functions.pair_functions += [[] for _ in range(len(readings.codes) - numbers)]
    curved = [source for source, distinct in enumerate(functions.distinct) if distinct > 2 or source >= numbers]
    faint, waves = set(functions.faint), list[Wave]()
    of_any = waves_per_curve(len(counts), len(curved), outputs)
    of_clear = waves_per_curve(len(counts), len(set(curved) - faint), outputs)
    for source in curved:
        most = min(of_any, PAIR_WAVES) if source in faint else of_clear
        cycle = cycles[source - numbers] if source >= numbers else None
        if cycle is None:
            of_curve = curve(source, range(1, 1 + min(most, functions.distinct[source] - 1)), cyclic=False)
        elif cycle.whole_days:  # each day is free of its neighbours
            of_curve = curve(source, range(1, cycle.points), cyclic=True, decay=0)
        else:
            of_curve = curve(source, range(1, 1 + WAVES), cyclic=True)
        if of_curve:
            paired = min(len(of_curve), PAIR_CYCLE_WAVES if cycle else PAIR_WAVES)
            functions.pair_functions[source] = list(range(functions.size, functions.size + paired))
            functions.dense_groups.append((int(GroupKind.CYCLE if cycle else GroupKind.CURVE), [source], len(of_curve)))
            waves += of_curve
    functions.waves.learn(waves, readings.places, counts)


def add_levels(functions: Functions, readings: Readings, counts: Tensor, encoder: Encoder, left_out: list[int]) -> None:
    """An indicator for each level, and for each number's missing cells."""
    numbers, first = functions.lines.size, len(readings.places)
    pairs = [(source, 1) for source in readings.lines.isnan().any(1).nonzero()[:, 0].tolist() if source < numbers]
    functions.dense_groups += [(int(GroupKind.GAP), [source], 1) for source, _ in pairs]
    sizes = {first + index: len(levels) for index, levels in enumerate(encoder.levels) if index not in left_out}
    if sizes and max(sizes.values()) > DENSE_LEVELS and not encoder.subjects:  # only one column can be codes
        functions.coded_input = max(sizes, key=sizes.__getitem__)
        functions.coded_levels = sizes.pop(functions.coded_input) + 1
    most = shared_out([size + 1 for size in sizes.values()], INDICATORS)
    for source, size in sizes.items():
        totals = counts.new_zeros(size - MISSING).index_add_(0, readings.codes[source] - MISSING, counts)
        commonest = (totals.argsort(descending=True, stable=True) + MISSING).tolist()
        codes = [code for code in commonest if code >= 0 or totals[code - MISSING] > 0]
        if len(codes) > most:
            name = encoder.name(encoder.categorical[source - first])
            tell(f'Column "{name}" has {len(codes):,} levels. All but the {most:,} commonest count as unseen.')
            codes = codes[:most]
        paired = min(len(codes), PAIR_LEVELS) if len(codes) > 2 else len(codes) - 1
        functions.pair_functions[source] = list(range(functions.size, functions.size + paired))
        functions.dense_groups.append((int(GroupKind.LEVELS), [source], len(codes)))
        pairs += [(source, code) for code in codes]
    functions.indicators.learn(pairs, readings.codes, counts)
    functions.pairs.factors = torch.empty(0, 2, dtype=torch.int64, device=counts.device)


def outstanding(functions: Tensor, targets: Tensor, counts: Tensor) -> list[int]:
    """Those of the centred functions (k, n) that help to predict the targets (n, T), in rows of weights (n,)."""
    roots, rows = (counts / counts.mean()).sqrt(), len(counts)
    functions = functions * roots
    centred = (targets - counts @ targets / counts.sum()).T * roots
    penalty = math.log(len(functions)) + len(centred) - 1  # what the best useless function seldom gains
    alone = _best(_gains(functions, centred, rows - 1), penalty, rows // ROWS_PER_CHOICE)
    variances, axes = torch.linalg.eigh(functions.T @ functions)
    variances = variances.clamp_min(0) / variances.mean().clamp_min(TINY)
    selected = _forward_selection(functions @ axes, centred @ axes, roots @ axes, variances, penalty)
    return list(dict.fromkeys(selected + alone))


def _forward_selection(
    functions: Tensor, targets: Tensor, constant: Tensor, variances: Tensor, penalty: float
) -> list[int]:
    """Along the principal axes of the functions, which have these `variances` (n,)."""
    # The shared variance to try, summed over the functions, as a multiple of the noise's.
    ratios = torch.logspace(-2.0, 2.5, 19, dtype=variances.dtype, device=variances.device)
    whitening = (1 + ratios[:, None] * variances).rsqrt()
    chosen = list[int]()
    while ROWS_PER_CHOICE * len(chosen) < len(constant):
        free = torch.cat([constant[None], functions[chosen]])
        rows = len(constant) - 1 - len(chosen)
        scales = _likeliest(whitening, free, targets, rows)
        span = torch.linalg.qr((free * scales).T).Q
        whitened = functions * scales
        left, others = (part - part @ span @ span.T for part in (targets * scales, whitened))
        if left.norm() <= 1e-10 * targets.norm():
            break
        gains = _gains(others, left, rows).where(others.norm(dim=1) > 1e-5 * whitened.norm(dim=1), 0.0)
        if not (passed := _best(gains, penalty, 1 + len(chosen) // 4)):
            break
        chosen += passed
    return chosen


def _gains(functions: Tensor, targets: Tensor, rows: int) -> Tensor:
    """In log-likelihood, of a free weight for each function: (k, n), (T, n) -> (k,)."""
    lengths = functions.norm(dim=1).outer(targets.norm(dim=1)).clamp_min(TINY)
    return -rows / 2 * (-(functions @ targets.T / lengths).square().clamp_max(1)).log1p().sum(1)


def _best(gains: Tensor, penalty: float, most: int) -> list[int]:
    best = gains.topk(min(most, len(gains)))
    return best.indices[best.values > penalty].tolist()


def _likeliest(whitening: Tensor, free: Tensor, targets: Tensor, rows: int) -> Tensor:
    """The row of `whitening` (ratios, n) with the best evidence, given the `free` functions (m, n): (n,)."""
    factors = torch.linalg.qr((torch.cat([free, targets]) * whitening[:, None]).mT, mode="r").R
    squares = factors[:, len(free) :, len(free) :].square().sum(1).clamp_min(TINY)
    volumes = whitening.log().sum(1) - factors.diagonal(0, 1, 2)[:, : len(free)].abs().clamp_min(1e-8).log().sum(1)
    return whitening[(len(targets) * volumes - rows / 2 * squares.log().sum(1)).argmax()]
