"""The first functions of an additive basis: a term for each input."""

import torch
from torch import Tensor

from torchbayes.core.encoder import Encoder
from torchbayes.core.errors import warn
from torchbayes.core.settings import listing
from torchbayes.regression.bases.additive import layout
from torchbayes.regression.bases.additive.blocks import weighted_mean
from torchbayes.regression.bases.additive.functions import Functions
from torchbayes.regression.bases.additive.inputs import CYCLES, Readings
from torchbayes.regression.bases.additive.layout import Kind, Wave
from torchbayes.regression.bases.design import MISSING

# A column with more levels than this share of the rows, and more than so many, names the rows.
NAMING_SHARE, NAMING_LEVELS = 0.9, 20


def strongest_numbers(numbers: Tensor, targets: Tensor, counts: Tensor) -> list[int]:
    """All numeric columns (n, d) or, if there are too many, those most correlated with the targets (n, T)."""
    if numbers.shape[1] <= layout.MOST_NUMBERS:
        return list(range(numbers.shape[1]))
    warn(
        f"x has {numbers.shape[1]:,} numeric columns. AdditiveBasis uses the {layout.MOST_NUMBERS:,} that are most "
        "correlated with y, and its error bars do not allow for that choice."
    )
    centred = (numbers.T - weighted_mean(numbers.T, counts)).nan_to_num(0.0) * counts.sqrt()
    covariances = centred @ ((targets - weighted_mean(targets.T, counts).T) * counts.sqrt()[:, None])
    correlations = (covariances.norm(dim=1) / centred.norm(dim=1)).nan_to_num(0.0)
    return sorted(correlations.topk(layout.MOST_NUMBERS).indices.tolist())


def naming_columns(encoder: Encoder, rows: int) -> list[int]:
    """Positions among the categories."""
    most = max(NAMING_SHARE * rows, NAMING_LEVELS)
    naming = [index for index, levels in enumerate(encoder.levels) if len(levels) > most]
    if naming:
        names = listing(encoder.name(encoder.categorical[index]) for index in naming)
        warn(f"AdditiveBasis leaves out {names}: nearly every row has a different text there.")
    return naming


def add_numbers(functions: Functions, readings: Readings, counts: Tensor, outputs: int) -> None:
    """The constant, each number's line and curve, and the cycles."""
    numbers, cycles = len(readings.lines), [CYCLES[name] for _, name in functions.inputs.cycles]
    functions.lines.learn(readings.lines, counts)
    functions.places.learn(readings.places[:numbers], counts)
    functions.dense_groups = [(int(Kind.CONSTANT), [], 1), *((int(Kind.LINE), [each], 1) for each in range(numbers))]
    functions.pair_functions = [[1 + each] * (functions.distinct[each] > 1) for each in range(numbers)]
    functions.pair_functions += [[] for _ in range(len(readings.codes) - numbers)]
    curved = [source for source, distinct in enumerate(functions.distinct) if distinct > 2 or source >= numbers]
    faint, waves = set(functions.faint), list[Wave]()
    of_any = layout.waves_per_curve(len(counts), len(curved), outputs)
    of_clear = layout.waves_per_curve(len(counts), len(set(curved) - faint), outputs)
    for source in curved:
        most = min(of_any, layout.PAIR_WAVES) if source in faint else of_clear
        cycle = cycles[source - numbers] if source >= numbers else None
        if cycle is None:
            own = layout.curve(source, range(1, 1 + min(most, functions.distinct[source] - 1)), cyclic=False)
        elif cycle.whole_days:  # each weekday is free of its neighbours
            own = layout.curve(source, range(1, cycle.points), cyclic=True, decay=0)
        else:
            own = layout.curve(source, range(1, 1 + layout.WAVES), cyclic=True)
        if own:
            paired = min(len(own), layout.PAIR_CYCLE_WAVES if cycle else layout.PAIR_WAVES)
            functions.pair_functions[source] = list(range(functions.size, functions.size + paired))
            functions.dense_groups.append((int(Kind.CYCLE if cycle else Kind.CURVE), [source], len(own)))
            waves += own
    functions.waves.learn(waves, readings.places, counts)


def add_levels(functions: Functions, readings: Readings, counts: Tensor, encoder: Encoder, left_out: list[int]) -> None:
    """An indicator for each level, and for each number's missing cells."""
    numbers, first = functions.lines.size, len(readings.places)
    pairs = [(source, 1) for source in readings.lines.isnan().any(1).nonzero()[:, 0].tolist() if source < numbers]
    functions.dense_groups += [(int(Kind.GAP), [source], 1) for source, _ in pairs]
    sizes = {first + index: len(levels) for index, levels in enumerate(encoder.levels) if index not in left_out}
    if sizes and max(sizes.values()) > layout.DENSE_LEVELS:
        functions.coded_input = max(sizes, key=sizes.__getitem__)
        functions.coded_levels = sizes.pop(functions.coded_input) + 1
    most = layout.shared_out([size + 1 for size in sizes.values()], layout.INDICATORS)
    for source, size in sizes.items():
        totals = counts.new_zeros(size - MISSING).index_add_(0, readings.codes[source] - MISSING, counts)
        commonest = (totals.argsort(descending=True, stable=True) + MISSING).tolist()
        codes = [code for code in commonest if code >= 0 or totals[code - MISSING] > 0]
        if len(codes) > most:
            name = encoder.name(encoder.categorical[source - first])
            warn(f'Column "{name}" has {len(codes):,} levels. All but the {most:,} commonest count as unseen.')
            codes = codes[:most]
        paired = min(len(codes), layout.PAIR_LEVELS) if len(codes) > 2 else len(codes) - 1
        functions.pair_functions[source] = list(range(functions.size, functions.size + paired))
        functions.dense_groups.append((int(Kind.LEVELS), [source], len(codes)))
        pairs += [(source, code) for code in codes]
    functions.indicators.learn(pairs, readings.codes, counts)
    functions.pairs.factors = torch.empty(0, 2, dtype=torch.int64, device=counts.device)
