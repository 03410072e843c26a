"""Growing an additive basis by the evidence: finer curves, then pairs, then a kernel term."""

import math
from itertools import product

import torch
from torch import Tensor

from torchbayes.regression.bases.additive import layout
from torchbayes.regression.bases.additive.blocks import Waves
from torchbayes.regression.bases.additive.functions import Functions
from torchbayes.regression.bases.additive.inputs import CYCLES, Readings
from torchbayes.regression.bases.additive.kernel import Kernel, learn_scales
from torchbayes.regression.bases.additive.layout import GroupKind
from torchbayes.regression.bases.additive.scores import exact_gains, gains_alone, gains_beside, gains_of, pair_gains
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
LEAST_ROWS = 40
# A faint input must gain so many times the threshold, which keeps out the best of many useless candidates.
FAINT_FACTOR = 2.0
# So many faint inputs may join the kernel, where they may matter together. More would blur its distances.
FEW_FAINT = 5


def threshold(candidates: int) -> float:
    """In nats: what the best of so many useless candidates seldom gains."""
    return 1 + math.log(max(candidates, 1)) / 2


def strongest(functions: Functions, fit: Residuals, most: int) -> tuple[list[int], Tensor]:
    """The inputs that move the predictor most, by their own terms and their pairs, and how far: (most,)."""
    size = functions.size
    members = fit.gram.new_zeros(len(functions.dense_groups), len(functions.pair_functions))
    for group, (_, inputs, _) in enumerate(functions.dense_groups):
        members[group, inputs] = 1.0
    shares = members[functions.group_of_function()[:size]] * fit.weights[:size].T[..., None]
    means = fit.gram[0] / fit.gram[0, 0]
    variances = (shares * ((fit.gram / fit.gram[0, 0] - means.outer(means)) @ shares)).sum((0, 1))
    sizes = variances.clamp_min(0).sqrt()
    order = [each for each in sizes.argsort(descending=True, stable=True).tolist() if functions.pair_functions[each]]
    return order[:most], sizes[order[:most]]


def faint_inputs(functions: Functions, fit: Residuals) -> list[int]:
    """Those that tell nothing of the target, either alone or beside the others."""
    groups = functions.group_of_function()[: functions.size]
    owners = groups.new_tensor([inputs[0] if inputs else -1 for _, inputs, _ in functions.dense_groups])
    gains = torch.maximum(gains_alone(groups, len(owners), fit), gains_beside(groups, owners, fit))
    inputs = set(owners[1:].tolist())
    return sorted(inputs - set(owners[gains > threshold(len(inputs))].tolist()))


def add_details(functions: Functions, readings: Readings, trial: AnyTrial) -> AnyTrial:
    fit, numbers = trial.residuals(), functions.lines.size
    coarse = {
        inputs[0]: size for kind, inputs, size in functions.dense_groups if kind in (GroupKind.CURVE, GroupKind.CYCLE)
    }
    candidates = {}
    for source in strongest(functions, fit, DETAILED_INPUTS)[0]:
        is_cycle = numbers <= source < len(readings.places)
        cycle = CYCLES[functions.inputs.cycles[source - numbers][1]] if is_cycle else None
        if source in coarse and not (cycle and cycle.whole_days):
            finest = min(layout.FINEST, functions.distinct[source] - 1, len(fit.counts) // layout.ROWS_PER_FINE_WAVE)
            candidates[source] = layout.curve(source, range(coarse[source] + 1, finest + 1), cycle is not None, 1)
    candidates = {source: waves for source, waves in candidates.items() if waves}
    if not candidates:
        return trial
    with functions.device:
        tried = Waves()
    tried.learn([wave for waves in candidates.values() for wave in waves], readings.places, fit.counts)
    gains = gains_of(tried(readings.places), tried.inputs, len(readings.places), fit).tolist()
    least = threshold(len(candidates))
    chosen = [each for each in candidates if gains[each] > least * (FAINT_FACTOR if each in functions.faint else 1)]
    if not (chosen := sorted(chosen, key=lambda source: -gains[source])[:MOST_DETAILS]):
        return trial
    kept = functions.size
    functions.details.learn([wave for source in chosen for wave in candidates[source]], readings.places, fit.counts)
    functions.dense_groups += [(int(GroupKind.DETAIL), [source], len(candidates[source])) for source in chosen]
    return trial.refitted(kept, functions.details(readings.places))


def add_pairs(functions: Functions, trial: AnyTrial) -> AnyTrial:
    for _ in range(PAIR_ROUNDS):
        fit, kept = trial.residuals(), functions.size
        if not (chosen := _best_pairs(functions, fit)):
            break
        factors = functions.pairs.factors.tolist()
        earlier = functions.pairs.size
        for pair in chosen:
            own = list(product(*(functions.pair_functions[source] for source in pair)))
            functions.dense_groups.append((int(GroupKind.PAIR), pair, len(own)))
            factors += own
        functions.pairs.learn(functions.pairs.factors.new_tensor(factors), fit.features.dense.T, fit.counts)
        trial = trial.refitted(kept, functions.pairs(fit.features.dense.T)[earlier:])
    return trial


def _best_pairs(functions: Functions, fit: Residuals) -> list[list[int]]:
    inputs = sorted(strongest(functions, fit, INTERACTING_INPUTS)[0])
    if len(inputs) < 2:
        return []
    own = [functions.pair_functions[source] for source in inputs]
    owners = torch.tensor([index for index, each in enumerate(own) for _ in each], device=functions.device)
    rows = fit.features.dense.T[[function for each in own for function in each]]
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


def add_kernel(functions: Functions, readings: Readings, trial: AnyTrial) -> AnyTrial:
    fit = trial.residuals()
    kept = functions.size
    numbers = functions.lines.size
    inputs, sizes = strongest(functions, fit, INTERACTING_INPUTS)
    paired = {source for kind, pair, _ in functions.dense_groups if kind == GroupKind.PAIR for source in pair}
    useful = [index for index, source in enumerate(inputs) if source in paired or source not in functions.faint]
    if len(inputs) - len(useful) > FEW_FAINT:
        inputs = [inputs[index] for index in useful]
        sizes = sizes[useful]
    if len(inputs) < 2 or len(fit.counts) < LEAST_ROWS:
        return trial
    # A number is one coordinate, a cycle is a point on a circle, and a category is its commonest indicators.
    own = [
        [source] if source < numbers else [numbers + each for each in functions.pair_functions[source]]
        for source in inputs
    ]
    own = [each[:2] if source < len(readings.places) else each for source, each in zip(inputs, own, strict=True)]
    coordinates = torch.tensor([row for each in own for row in each], device=functions.device)
    owners = coordinates.new_tensor([index for index, each in enumerate(own) for _ in each])
    source = functions.kernel_source(readings, fit.features.dense.T)
    scales = learn_scales(source[coordinates], owners, sizes, fit)

    best = trial
    groups = functions.dense_groups
    rows = len(fit.counts)
    many = int(MANY_CENTRES / fit.weights.shape[1] ** 0.5)
    for size in [many] if rows <= FEW_ROWS and fit.noise_is_free else [FEW_CENTRES, many]:
        before = functions.kernel, functions.dense_groups
        with functions.device:
            kernel = Kernel()
        added = kernel.learn(source, coordinates, scales, size, fit)
        if size == FEW_CENTRES and exact_gains(added[None], fit) < KERNEL_PROMISE:
            break
        functions.kernel = kernel
        functions.dense_groups = [*groups, (int(GroupKind.KERNEL), sorted(inputs), kernel.size)]
        grown = best.refitted(kept, added, LEAST_NOISE)
        gain = grown.log_evidence() - best.log_evidence()
        if gain < KERNEL_PENALTY:
            functions.kernel, functions.dense_groups = before
            break
        best = grown
        if kernel.size < size or gain < GAIN_PER_ROW * fit.counts.sum() or many <= size:
            break
    return best
