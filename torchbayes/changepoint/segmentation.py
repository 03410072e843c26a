"""The result of a search."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Segmentation:
    """Where a series changes.

    Attributes:
        changepoints: the first row of each new segment, from 0; neither 0 nor N is listed.
        score: of this hypothesis; higher is better.
        segments: (start, stop) of each segment, as for a slice.
    """

    changepoints: list[int]
    score: Tensor
    segments: list[tuple[int, int]]
