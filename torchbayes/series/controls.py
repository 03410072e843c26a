"""A synthetic control: what other series say that one series would have done."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.series.forecasting.regression import FOLDS, Ridge

ODD_FROM = 7.0  # robust deviations from what the rows around and the treated series suggest
FEW_CONTROLS = 8  # more are shrunk together


def mended(table: Tensor) -> tuple[Tensor, Tensor]:
    """The treated series and its controls (1 + k, n), with the controls' gaps and odd values filled in; and where.

    A value is odd if neither the treated series nor most controls share it: they are there to tell of storms.
    """
    usual = pad(table, (10, 10), value=math.nan).unfold(1, 21, 1).nanmedian(2).values
    usual = usual.where(~usual.isnan(), table.nanmedian(1, keepdim=True).values)
    deviations = 1.48 * (table - usual).abs().where(table != usual, math.nan).nanmedian(1, keepdim=True).values
    # In a column that mostly stands still, such as a promotion, every move is meant.
    moves = (table.diff() != 0).double().mean(1, keepdim=True) > 0.5
    scores = ((table - usual) / deviations * moves).where(~table.isnan(), math.nan)
    shared = scores.nanquantile(0.5, 0).nan_to_num(0) * (len(table) > 2)
    treated = scores[0].nan_to_num(0)
    slopes = (scores * treated).nanmedian(1, keepdim=True).values / treated.square().median()
    apart = (scores - slopes.nan_to_num(0).clamp(-1, 1) * treated).abs()
    is_odd = apart > ODD_FROM * 1.48 * apart.nanmedian(1, keepdim=True).values
    is_odd &= scores.abs() > 3 + 2 * treated.abs().maximum(shared.abs())
    is_filled = pad((is_odd | table.isnan())[1:], (0, 0, 1, 0))
    table = (usual + shared * deviations.nan_to_num(0)).where(is_filled, table)
    table[0, is_filled.sum(0) * FEW_CONTROLS >= len(table)] = math.nan  # too much of such a row would be guessed
    return table, is_odd


class Synthetic(NamedTuple):
    values: Tensor  # (n,) up to a constant
    is_used: Tensor  # (k,) whether each control's part in it is clear

    @classmethod
    def of(cls, past: Tensor, controls: Tensor, are_alike: Tensor) -> "Synthetic":
        """For a series whose `past` (m,) is known, from `controls` (k, n).

        A priori it follows the mean of those that `are_alike` (k,), one for one. The evidence says how far it leaves
        that: for each of a few controls, and for many together.
        """
        count, rows, shares = len(controls), slice(max(len(past) - 2_000, 0), len(past)), are_alike / are_alike.sum()
        common = shares.nan_to_num(0).to(controls) @ controls
        columns = torch.cat([common[None], controls - are_alike[:, None] * common])
        spreads, centres = torch.std_mean(columns[:, rows], 1, correction=0, keepdim=True)
        spreads = spreads.where(spreads > 1e-9 * controls.abs().max(), math.inf)
        columns, gap = (columns - centres) / spreads, past[rows] - common[rows]
        unit = (gap - gap.nanmean()).abs().nanmean() + 1e-300
        data = torch.cat([torch.ones_like(gap)[None], columns[:, rows], ((gap - gap.nanmean()) / unit)[None]])
        groups = torch.arange(count + 2, device=past.device).clamp_max(count + 1 if count < FEW_CONTROLS else 2)
        same = (groups == groups[:, None]).double()
        # Or a group with more controls than there are rows would fit them exactly.
        least = (same.sum(0) - 1) * 2 / len(gap) + 1e-8
        ridge = Ridge.of(data.nan_to_num(0)[None], ~gap.isnan()[None], same, groups == 0, least)
        weights = ridge.coefficients()[0, 0, 1:] * unit
        # Each control's whole weight, with that which it has through the mean.
        each, errors = weights / spreads[:, 0], ridge.variances[0, 1:].sqrt() * unit / spreads[:, 0]
        whole = each[1:] + shares.nan_to_num(0) * (1 + each[0] - each[1:] @ are_alike.double())
        is_used = whole.abs() > 2.5 * errors[1:].hypot(shares.nan_to_num(0) * errors[0])
        values = common + weights @ columns
        for fold in range(FOLDS):  # a past row gets the weights that did not see it, or its error would seem slight
            held_out = ridge.coefficients(without=ridge.whitened[..., fold::FOLDS])[0, 0, 1:] * unit
            values[rows][fold::FOLDS] += (held_out - weights) @ columns[:, rows][:, fold::FOLDS]
        return cls(values, is_used | (count >= FEW_CONTROLS))
