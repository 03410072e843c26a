"""The kernel term: exp(-sum of scaled distances along each input), by Nystrom's method.

That kernel is the covariance of a random partition into boxes, so it can follow what trees can.
"""

from typing import Any

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.core.centres import clusters_of, means_of
from torchbayes.core.devices import row_chunks
from torchbayes.core.pickling import Stateful
from torchbayes.evidence.metric import learn_metrics
from torchbayes.evidence.quadratic import invert_lower
from torchbayes.regression.bases.design import Residuals

SCALES_NORM = 0.75  # the prior on how far the kernel reaches; the rows set only the scales' ratios


class Kernel(Stateful):
    """Functions of prior variance 1 that sum to the kernel, less what the earlier functions can fit of them.

    Without that it would take over the columns' own effects, and their curves would say nothing.
    """

    coordinates: Tensor  # (q,) rows of the source
    scales: Tensor  # (q, 1)
    centres: Tensor  # (m, q) scaled
    whitening: Tensor  # (m, m) the inverse of the Cholesky factor of the centres' kernel
    overlap: Tensor  # (m, earlier functions)
    shortfall: Tensor  # () the training rows' mean share of the kernel's variance that the functions miss

    def __init__(self) -> None:
        floats = dict.fromkeys(("scales", "centres", "whitening", "overlap", "shortfall"), torch.float64)
        super().__init__(coordinates=torch.int64, **floats)

    @property
    def size(self) -> int:
        return len(self.centres)

    def learn(self, source: Tensor, coordinates: Tensor, scales: Tensor, size: int, fit: Residuals) -> Tensor:
        """With at most `size` centres, for the rows of a `fit` of the earlier functions. Returns its own: (m, n)."""
        self.coordinates, self.scales = coordinates, scales[:, None]
        self.centres = _centres(self._points(source), size)
        self._whiten()
        runs = row_chunks(source.shape[1], self.size, self.device, least=1_024)
        whitened = torch.cat([self._whitened(source[:, rows]) for rows in runs], dim=1)
        earlier = fit.features.dense
        self.shortfall = (1 - whitened.norm(dim=0).square()) @ fit.counts / fit.counts.sum()
        precision = fit.gram + fit.alphas[: earlier.shape[1]].clamp_max(1e100).diag()
        moments = whitened @ (earlier * fit.curvatures.mean(1, keepdim=True))
        # Any overlap gives a valid basis, so it may be rounded to what a lean state keeps.
        self.overlap = torch.cholesky_solve(moments.T, torch.linalg.cholesky(precision)).T.contiguous().float().double()
        return whitened.addmm_(self.overlap, earlier.T, alpha=-1)

    def forward(self, source: Tensor, earlier: Tensor) -> Tensor:
        """(sources, n), (earlier functions, n) -> (m, n)."""
        return self._whitened(source).addmm_(self.overlap, earlier, alpha=-1)

    def missed(self, dense: Tensor) -> Tensor:
        """How much more of the kernel's variance these rows of Phi (n, p) miss than the training rows did: (n,)."""
        earlier, added = dense.tensor_split([self.overlap.shape[1]], dim=1)
        return (1 - (added + earlier @ self.overlap.T).square().sum(1) - self.shortfall).clamp_min(0)

    def lean_state(self) -> dict[str, Tensor]:
        """The whitening follows from the centres."""
        narrow = self.overlap.float()
        return {
            "whitening": self.whitening.new_empty(0),
            "overlap": narrow if (narrow == self.overlap).all() else self.overlap,
        }

    def _load_from_state_dict(self, *args: Any, **kw: Any) -> None:
        super()._load_from_state_dict(*args, **kw)
        if self.size > len(self.whitening):
            self._whiten()

    def _whiten(self) -> None:
        kernel = _kernel(self.centres, self.centres)
        kernel.diagonal().add_(1e-6)
        self.whitening = torch.zeros_like(kernel)
        invert_lower(torch.linalg.cholesky(kernel), self.whitening)

    def _points(self, source: Tensor) -> Tensor:
        return (source[self.coordinates] * self.scales).T.contiguous()

    def _whitened(self, source: Tensor) -> Tensor:
        kernel = _kernel(self.centres, self._points(source))
        half = self.size // 2
        return torch.cat([self.whitening[:half, :half] @ kernel[:half], self.whitening[half:] @ kernel])


def _kernel(first: Tensor, second: Tensor) -> Tensor:
    """(m, q), (n, q) -> (m, n)."""
    return torch.cdist(first, second, p=1).neg().exp_()


def _centres(points: Tensor, size: int) -> Tensor:
    """So many means of clusters of the points (n, q). If those are too few, more are drawn at random around them."""
    clusters, generator = clusters_of(points, size), torch.Generator().manual_seed(0)
    means = means_of(points, clusters)
    radii = means_of((points - means[clusters]).square().mean(1, keepdim=True), clusters).sqrt()
    around = torch.arange(len(means), min(size, len(points)), device=points.device) % len(means)
    moves = torch.randn(len(around), points.shape[1], generator=generator, device="cpu").to(points)
    return torch.cat([means, means[around] + radii[around] * moves]).unique(dim=0)


def learn_scales(points: Tensor, owners: Tensor, fit: Residuals) -> Tensor:
    """A scale for each coordinate (q,) of the rows' `points` (n, q), shared by those of one input, `owners` (q,)."""
    curvatures = fit.curvatures.mean(1).maximum(fit.curvatures.mean() / 100)
    dense = fit.features.dense
    responses = dense @ fit.weights[: dense.shape[1]] + fit.gradients / curvatures[:, None]
    centred = responses - responses.mean(0)
    centred = centred / centred.square().mean().sqrt().clamp_min(TINY)
    rows = torch.arange(len(points), device=points.device)
    metric = learn_metrics(points, owners, centred, curvatures / curvatures.mean(), rows[None], steps=30, seed=0)
    return SCALES_NORM * metric.scales[0, 0] / metric.scales.norm()
