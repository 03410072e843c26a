"""The twins, by numba. Each has the name, the arguments and the answer of a torch function in the package above."""

from torchbayes.kernels.compiled.additive import additive_functions, place_numbers
from torchbayes.kernels.compiled.histograms import coarsen_cells, code_cells, count_rows, look_up
from torchbayes.kernels.compiled.jit import use_threads
from torchbayes.kernels.compiled.losses import add_leaves, count_classes, logistic_slopes, logistic_sums
from torchbayes.kernels.compiled.noise import dot_among_steps, dot_steps, factor_noise, whiten
from torchbayes.kernels.compiled.partitions import best_partition
from torchbayes.kernels.compiled.smoothing import follow_mixes, smooth
from torchbayes.kernels.compiled.trees import grow_trees
from torchbayes.kernels.compiled.walks import sum_trees, walk_trees

__all__ = [
    "add_leaves",
    "additive_functions",
    "best_partition",
    "coarsen_cells",
    "code_cells",
    "count_classes",
    "count_rows",
    "dot_among_steps",
    "dot_steps",
    "factor_noise",
    "follow_mixes",
    "grow_trees",
    "logistic_slopes",
    "logistic_sums",
    "look_up",
    "place_numbers",
    "smooth",
    "sum_trees",
    "use_threads",
    "walk_trees",
    "whiten",
]
