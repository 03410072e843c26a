"""The twins, by numba. Each has the name, the arguments and the answer of a torch function in the package above."""

from torchbayes.kernels.compiled.histograms import code_cells, count_children, count_rows
from torchbayes.kernels.compiled.jit import use_threads
from torchbayes.kernels.compiled.splits import split_nodes
from torchbayes.kernels.compiled.walks import route_rows, walk_trees

__all__ = ["code_cells", "count_children", "count_rows", "route_rows", "split_nodes", "use_threads", "walk_trees"]
