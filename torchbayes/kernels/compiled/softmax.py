"""Twins of kernels/softmax.py."""

from numba import prange

from torchbayes.kernels.compiled.jit import Array, parallel, unsigned


@parallel
def count_classes(probabilities: Array, labels: Array, counts: Array, leaves: Array, sums: Array) -> None:
    for label in prange(len(probabilities)):
        for fold in range(len(leaves)):
            residuals, curvatures = sums[0, label, fold], sums[1, label, fold]
            for row in range(len(labels)):
                chance, leaf = probabilities[label, fold, row], unsigned(leaves[fold, row])
                residuals[leaf] += ((1.0 if labels[row] == label else 0.0) - chance) * counts[fold, row]
                curvatures[leaf] += chance * (1 - chance) * counts[fold, row]


@parallel
def add_leaves(leaves: Array, steps: Array, scores: Array) -> None:
    for label in prange(len(scores)):
        for fold in range(len(leaves)):
            for row in range(leaves.shape[1]):
                scores[label, fold, row] += steps[label, fold, unsigned(leaves[fold, row])]
