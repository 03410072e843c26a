"""A series that is too long for one fit. Its terms are learnt from a sample of rows, and its events in windows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from torchbayes.changepoint.periodogram import Periodogram
from torchbayes.core.clock import Clock
from torchbayes.core.sampling import sample_rows
from torchbayes.series.calendar import Calendar
from torchbayes.series.structure.decomposition import Decomposition, FittedTerm, fitted_terms
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.likelihoods import ChannelLikelihood
from torchbayes.series.structure.search import search, with_events, with_plain_steps
from torchbayes.series.structure.terms import DenseTerm, TermBasis

MOST_ROWS = 18_000  # of one fit
SAMPLE_ROWS, OVERLAP = 4_000, 1_500

Rival = tuple[ChannelLikelihood, Sequence[TermBasis]]  # with the terms that the user gave


def decomposed(clock: Clock, rivals: Sequence[Rival], calendar: Calendar, places: int) -> Decomposition:
    rows = len(clock.ticks)
    if rows <= MOST_ROWS:
        return Decomposition.of(search(first_fits(clock, rivals, calendar, slice(None), places), calendar))
    periodograms = dict[tuple[float, ...], Periodogram]()

    def whole(fit: Fit) -> ChannelLikelihood:
        return next(rival for rival, _ in rivals if rival.link is fit.likelihood.link)

    def spectrum(fit: Fit) -> Periodogram:
        """Of all the rows, since the sample's would be aliased."""
        if (known := tuple(fit.periods)) not in periodograms:
            left = whole(fit).values - predictor(fitted_terms(fit), clock) / whole(fit).unit
            periodograms.clear()
            periodograms[known] = Periodogram(left, clock.local.cummax(0).values)
        return periodograms[known]

    sample = sample_rows(rows, SAMPLE_ROWS).to(clock.ticks.device)
    pilot = search(first_fits(clock, rivals, calendar, sample, places), calendar, spectrum)
    periodograms.clear()
    terms, longest = fitted_terms(pilot), calendar.longest_pulse(MOST_ROWS, pilot.periods)
    offset, pieces, fit = predictor(terms, clock), [], pilot
    for window in _windows(rows):
        start = Fit(clock.take(window), whole(pilot).take(window), places, longest, offset=offset[window])
        fit = with_events(with_plain_steps(replace(start, turn=pilot.turn, shortlist=fit.shortlist).tuned()))
        pieces.append((window, Decomposition.of(fit)))
    return replace(_joined(pieces), terms=terms, likelihood=pilot.likelihood)


def predictor(terms: Sequence[FittedTerm], clock: Clock) -> Tensor:
    """What the terms add: (n,)."""
    return sum((term.basis.times(term.weights, clock) for term in terms), torch.zeros_like(clock.ticks))


def first_fits(
    clock: Clock, rivals: Sequence[Rival], calendar: Calendar, rows: Tensor | slice, places: int
) -> list[Fit]:
    sampled_clock = clock.take(rows)
    longest = calendar.longest_pulse(len(sampled_clock.ticks), [])
    return [
        Fit(
            sampled_clock,
            likelihood.take(rows),
            places,
            longest,
            tuple(DenseTerm.of(basis, sampled_clock) for basis in given),
        )
        for likelihood, given in rivals
    ]


def _windows(rows: int) -> Iterator[slice]:
    count = math.ceil((rows - OVERLAP) / (MOST_ROWS - OVERLAP))
    starts = [(rows - OVERLAP) * index // count for index in range(count + 1)]
    return (slice(start, stop + OVERLAP) for start, stop in pairwise(starts))


def _joined(pieces: list[tuple[slice, Decomposition]]) -> Decomposition:
    """Two windows meet in the middle half of their overlap, as far as can be from anything that either found."""
    cuts = [0]
    for pair in pairwise(pieces):
        low, high = pair[1][0].start + OVERLAP // 4, pair[0][0].stop - OVERLAP // 4
        found = [window.start + change.row for window, in_window in pair for change in in_window.changes]
        found += [window.start + row for window, in_window in pair for pulse in in_window.pulses for row in pulse]
        rows = sorted([low, high, *(row for row in found if low < row < high)])
        cuts.append(sum(max(pairwise(rows), key=lambda gap: gap[1] - gap[0])) // 2)
    cuts.append(pieces[-1][0].stop)
    changes, pulses, candidates, kept, log_posterior = [], [], [], [], 0.0
    for (window, in_window), (first, stop) in zip(pieces, pairwise(cuts), strict=True):
        by, core = window.start, slice(first - window.start, stop - window.start)
        shifted = (each._replace(row=each.row + by, first_row=each.first_row + by) for each in in_window.changes)
        changes += [change for change in shifted if first <= change.row < stop]
        pulses += [(start + by, end + by) for start, end in in_window.pulses if first <= start + by < stop]
        candidates += [(in_window.candidate[0] + by, in_window.candidate[1])]
        kept.append(
            torch.stack(
                [in_window.trend, in_window.adjusted, in_window.deviations, *in_window.jumps, in_window.precisions]
            )[:, core]
        )
        log_posterior += in_window.log_posterior * (stop - first) / (window.stop - by)
    table, best = torch.cat(kept, dim=1), max(candidates, key=lambda each: each[1])
    return Decomposition(
        in_window.likelihood,
        [],
        table[0],
        table[1],
        table[2],
        table[3:5],
        table[5],
        changes,
        pulses,
        best,
        log_posterior,
    )
