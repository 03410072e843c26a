"""The terms that an additive basis may gain: finer curves, pairs, and a kernel. search.py weighs each."""

import math
from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor

from torchbayes.regression.bases.additive.functions import (
    FINEST,
    ROWS_PER_FINE_WAVE,
    Functions,
    GroupKind,
    Products,
    Waves,
    curve,
)
from torchbayes.regression.bases.additive.inputs import CYCLES
from torchbayes.regression.bases.additive.kernel import Kernel, learn_scales
from torchbayes.regression.bases.additive.search import Proposal, Search, exact_gains, pair_gains, strongest, threshold
from torchbayes.regression.bases.design import AnyTrial, Residuals

# Only so many of the strongest inputs are tried for finer waves, and for interactions.
DETAILED_INPUTS, INTERACTING_INPUTS = 12, 40
MOST_DETAILS = 4
PAIR_ROUNDS, PAIRS_PER_ROUND, PAIR_FUNCTIONS_PER_ROUND = 3, 10, 250
# So many of the pairs with the best rough scores get exact ones.
SHORTLIST = 24
# The kernel starts with a few centres, and gets many if those gain this much, in nats a row. With few rows and a closed
# form it starts with many.
FEW_CENTRES, MANY_CENTRES, GAIN_PER_ROW, FEW_ROWS = 200, 1_000, 0.015, 1_200
# In nats: what the kernel must promise to be fitted, and what it must then gain to stay.
KERNEL_PROMISE, KERNEL_PENALTY = 1.0, 3.0
# Of the noise variance before it. Rows that repeat exactly would let the kernel take the noise to 0.
LEAST_NOISE = 0.05
LEAST_KERNEL_ROWS = 40
# A faint input must gain so many times the threshold, which keeps out the best of many useless candidates.
FAINT_FACTOR = 2.0
# So many faint inputs may join the kernel, where they may matter together. More would blur its distances.
FEW_FAINT = 5


def details(search: Search[AnyTrial]) -> Iterator[Proposal]:
    """Finer waves for the curves of the strongest inputs."""
    functions, readings, fit = search.functions, search.readings, search.trial.residuals()
    numbers = functions.lines.size
    coarse = {
        inputs[0]: size for kind, inputs, size in functions.dense_groups if kind in (GroupKind.CURVE, GroupKind.CYCLE)
    }
    candidates = {}
    for source in strongest(functions, fit, DETAILED_INPUTS):
        is_cycle = numbers <= source < len(readings.places)
        cycle = CYCLES[functions.inputs.cycles[source - numbers][1]] if is_cycle else None
        if source in coarse and not (cycle and cycle.whole_days):
            finest = min(FINEST, functions.distinct[source] - 1, len(fit.counts) // ROWS_PER_FINE_WAVE)
            candidates[source] = curve(source, range(coarse[source] + 1, finest + 1), cycle is not None, 1)
    candidates = {source: waves for source, waves in candidates.items() if waves}

    def waves_of(sources: list[int]) -> tuple[Waves, Tensor]:
        with functions.device:
            waves = Waves()
        wanted = [wave for source in sources for wave in candidates[source]]
        return waves, waves.learn(wanted, readings.places, fit.counts)

    gains = {source: float(exact_gains(waves_of([source])[1][None], fit)) for source in candidates}
    least = threshold(len(candidates))
    chosen = [each for each in candidates if gains[each] > least * (FAINT_FACTOR if each in functions.faint else 1)]
    if chosen := sorted(chosen, key=lambda source: -gains[source])[:MOST_DETAILS]:
        waves, values = waves_of(chosen)
        groups = [(int(GroupKind.DETAIL), [source], len(candidates[source])) for source in chosen]
        yield Proposal("details", waves, functions.dense_groups + groups, values)


def pairs(search: Search[AnyTrial]) -> Iterator[Proposal]:
    """Products of two inputs' functions, the most promising few at a time."""
    functions = search.functions
    for _ in range(PAIR_ROUNDS):
        fit = search.trial.residuals()
        if not (chosen := _best_pairs(functions, fit)):
            return
        factors = [list(product(*(functions.pair_functions[source] for source in pair))) for pair in chosen]
        groups = [(int(GroupKind.PAIR), pair, len(of_pair)) for pair, of_pair in zip(chosen, factors, strict=True)]
        earlier = functions.pairs.factors
        with functions.device:
            products = Products()
        added = earlier.new_tensor([factor for of_pair in factors for factor in of_pair])
        products.learn(torch.cat([earlier, added]), fit.features.dense.T, fit.counts)
        values = products(fit.features.dense.T)[len(earlier) :]
        yield Proposal("pairs", products, functions.dense_groups + groups, values)


def _best_pairs(functions: Functions, fit: Residuals) -> list[list[int]]:
    inputs = sorted(strongest(functions, fit, INTERACTING_INPUTS))
    if len(inputs) < 2:
        return []
    of_inputs = [functions.pair_functions[source] for source in inputs]
    owners = torch.tensor([index for index, each in enumerate(of_inputs) for _ in each], device=functions.device)
    rows = fit.features.dense.T[[function for each in of_inputs for function in each]]
    gains = pair_gains(rows, owners, len(inputs), fit).triu(1).flatten().sort(descending=True, stable=True)
    least = threshold(math.comb(len(inputs), 2))
    present = [pair for kind, pair, _ in functions.dense_groups if kind == GroupKind.PAIR]
    ranked = [divmod(position, len(inputs)) for position in gains.indices[gains.values > least / 2].tolist()]
    pairs = [pair for first, second in ranked if (pair := [inputs[first], inputs[second]]) not in present][:SHORTLIST]
    exact = _exact_pair_gains(functions, pairs, fit)
    faint = set(functions.faint)
    least_if_clear = threshold(math.comb(len(set(inputs) - faint), 2))
    needed = [FAINT_FACTOR * least if faint.intersection(pair) else least_if_clear for pair in pairs]
    margins = [gain - need for gain, need in zip(exact, needed, strict=True)]
    chosen, room = list[list[int]](), PAIR_FUNCTIONS_PER_ROUND
    for margin, pair in sorted(zip(margins, pairs, strict=True), reverse=True)[:PAIRS_PER_ROUND]:
        if margin > 0 and room > 0:
            chosen.append(pair)
            room -= math.prod(len(functions.pair_functions[source]) for source in pair)
    return chosen


def _exact_pair_gains(functions: Functions, pairs: list[list[int]], fit: Residuals) -> list[float]:
    """Pairs of one size are scored together."""
    factors = [list(product(*(functions.pair_functions[source] for source in pair))) for pair in pairs]
    gains = fit.gram.new_zeros(len(pairs))
    rows = fit.features.dense.T
    for size in {len(each) for each in factors}:
        alike = [index for index, each in enumerate(factors) if len(each) == size]
        first, second = torch.tensor([factors[index] for index in alike], device=functions.device).unbind(2)
        gains[alike] = exact_gains(rows[first].mul_(rows[second]), fit)
    return gains.tolist()


def kernels(search: Search[AnyTrial]) -> Iterator[Proposal]:
    """A kernel of a few centres and, if that gains much, one of many in its place."""
    functions, readings, fit = search.functions, search.readings, search.trial.residuals()
    numbers = functions.lines.size
    inputs = strongest(functions, fit, INTERACTING_INPUTS)
    paired = {source for kind, pair, _ in functions.dense_groups if kind == GroupKind.PAIR for source in pair}
    useful = [source for source in inputs if source in paired or source not in functions.faint]
    inputs = useful if len(inputs) - len(useful) > FEW_FAINT else inputs
    if len(inputs) < 2 or len(fit.counts) < LEAST_KERNEL_ROWS:
        return
    # A number is one coordinate, a cycle is a point on a circle, and a category is its commonest indicators.
    of_inputs = [
        [source] if source < numbers else [numbers + each for each in functions.pair_functions[source]]
        for source in inputs
    ]
    of_inputs = [
        each[:2] if source < len(readings.places) else each for source, each in zip(inputs, of_inputs, strict=True)
    ]
    coordinates = torch.tensor([row for each in of_inputs for row in each], device=functions.device)
    owners = coordinates.new_tensor([index for index, each in enumerate(of_inputs) for _ in each])
    source = functions.kernel_source(readings, fit.features.dense.T)
    scales = learn_scales(source[coordinates].T.contiguous(), owners, fit)

    groups = functions.dense_groups
    rows = len(fit.counts)
    many = int(MANY_CENTRES / fit.weights.shape[1] ** 0.5)
    for size in [many] if rows <= FEW_ROWS and fit.noise_is_free else [FEW_CENTRES, many]:
        with functions.device:
            kernel = Kernel()
        values = kernel.learn(source, coordinates, scales, size, fit)
        if size == FEW_CENTRES and exact_gains(values[None], fit) < KERNEL_PROMISE:
            return
        group = (int(GroupKind.KERNEL), sorted(inputs), kernel.size)
        yield Proposal("kernel", kernel, [*groups, group], values, KERNEL_PENALTY, LEAST_NOISE)
        if kernel.size < size or search.last_gain < GAIN_PER_ROW * fit.counts.sum() or many <= size:
            return
