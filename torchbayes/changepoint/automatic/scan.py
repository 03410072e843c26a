"""A quick scan for steps that the search may have missed."""

import math

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from torchbayes.changepoint.models.level_or_line import MIN_SIZE
from torchbayes.changepoint.seasons.periodogram import fft_size
from torchbayes.core.sampling import sample_rows

# A step is looked for with weights that fall by these factors from row to row, and the slope with the last.
SCAN_DECAYS, SLOPE_DECAY, SCAN_ROWS = (0.0, 0.5, 0.8), 0.95, 40


def sharpest_steps(values: Tensor) -> Tensor:
    """Where the level of any channel of (n, d) jumps, by a weighted mean of the steps nearby less the slope: (k,)."""
    steps = values.diff(dim=0).T
    lags = torch.arange(-SCAN_ROWS, SCAN_ROWS + 1, device=values.device).abs()
    windows = values.new_tensor([*SCAN_DECAYS, SLOPE_DECAY])[:, None] ** lags
    windows = windows[:-1] - windows[-1] * windows[:-1].sum(1, keepdim=True) / windows[-1].sum()
    size = fft_size(steps.shape[1] + 2 * SCAN_ROWS)
    centred = steps - steps.median(1, keepdim=True).values
    spectra = torch.fft.rfft(centred, size)[:, None] * torch.fft.rfft(windows, size)
    jumps = torch.fft.irfft(spectra, size)[..., SCAN_ROWS : SCAN_ROWS + steps.shape[1]].abs_()
    typical = jumps[..., sample_rows(jumps.shape[-1], 10_000)].median(-1, keepdim=True).values / 0.6745
    standing = jumps.div_(typical.clamp_min(1e-9)).amax((0, 1))
    highest = max_pool1d(standing[None], 2 * MIN_SIZE - 1, 1, MIN_SIZE - 1)[0]
    # About what the highest of so many would reach by chance.
    return ((standing == highest) & (standing > math.sqrt(2 * math.log(len(values))))).nonzero()[:, 0] + 1
