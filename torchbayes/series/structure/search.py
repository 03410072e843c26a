"""The most probable hypothesis about a series. One rule decides: a move is kept if it raises the posterior."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchbayes.series.calendar import PULSE_ROWS, Calendar
from torchbayes.series.structure.additions import (
    Move,
    hidden_steps,
    moved,
    new_lulls,
    new_pulses,
    new_spreads,
    new_steps,
    new_trend,
    revised_spreads,
    seasonal_spreads,
)
from torchbayes.series.structure.events import Event, Ramp, SeasonalSpread
from torchbayes.series.structure.fit import Fit, most_probable
from torchbayes.series.structure.odd_days import with_odd_days
from torchbayes.series.structure.revisions import regroupings, revisions
from torchbayes.series.structure.seasons import Spectrum, residual_spectrum, with_seasons

MOST_ROUNDS = 60
FEW_ROWS = 1_500  # a longer series is searched under a shortlist of the mixes of noise
SLACK = 3.0  # in nats: how far a foreseen gain may be off, since the variances then follow the move


def search(rivals: Sequence[Fit], calendar: Calendar, spectrum: Spectrum = residual_spectrum) -> Fit:
    """From the `rivals`, which have the user's terms alone, and differ in their likelihoods."""
    level = rivals[0].tuned().tuned()
    plain = most_probable(level, level.changed(new=[Ramp.wide(level.ticks)]))
    fit = with_seasons(plain, calendar, spectrum)
    # Even steps look like a long season, so one that the calendar does not vouch for gets them as a rival.
    *shorter, longest = sorted(fit.periods) or [0]
    if longest > PULSE_ROWS and calendar.given is None and not calendar.vouches_for(longest, shorter):
        within = [(each,) for each in calendar.short if 1 < each < longest and longest % each == 0]
        for given in dict.fromkeys([tuple(shorter), *within]):
            start = _on_best_scale(with_seasons(plain, replace(calendar, given=list(given)), spectrum), rivals)
            if (stepped := with_plain_steps(start)) is not start:
                fit = most_probable(fit, with_seasons(with_events(stepped), calendar, spectrum))
    turn = min((period for period in fit.periods if period in calendar.short), default=0.0)
    fit = replace(fit, longest=calendar.longest_pulse(fit.rows, fit.periods), turn=turn)
    seasonal = _on_best_scale(fit, rivals)
    fit = with_plain_steps(seasonal)
    fit = _improved(fit, [[move] for move in seasonal_spreads(fit) if move.gain > 0], {}) or fit
    if (fit := with_events(with_odd_days(fit))).log_posterior < seasonal.log_posterior + SLACK:
        return fit
    # Without the events in its way, the evidence may favour another scale or see another season.
    other = with_seasons(_on_best_scale(fit, rivals), calendar, spectrum)
    return other if (other.periods, other.likelihood.link) == (fit.periods, fit.likelihood.link) else with_events(other)


def _on_best_scale(fit: Fit, rivals: Sequence[Fit]) -> Fit:
    fits = [fit]
    for rival in (each for each in rivals if len(rivals) > 1 and each.likelihood is not fit.likelihood):
        terms = (*rival.terms, *fit.terms[len(rival.terms) :])
        held = fit.held * (rival.likelihood.unit / fit.likelihood.unit)
        fits.append(
            replace(fit, likelihood=rival.likelihood, terms=terms, held=held)
            .changed(fit.of_kind(SeasonalSpread))
            .tuned()
        )
    return most_probable(*fits)


def with_plain_steps(fit: Fit) -> Fit:
    """All at once, which spares the search some rounds."""
    return _improved(fit, [hidden_steps(fit)], {}) or fit


def with_events(fit: Fit) -> Fit:
    """The fit after every move that raises its posterior."""
    refused, fit = dict[object, float](), fit.narrowed() if fit.rows > FEW_ROWS and not fit.shortlist else fit
    for _ in range(MOST_ROUNDS):
        if better := _improved(fit, _batches(fit, refused), refused):
            fit = better
        elif fit.shortlist is not None and (wider := fit.narrowed()).log_posterior >= fit.log_posterior + SLACK:
            fit, refused = wider, {}
        else:
            break
    return fit


def _improved(fit: Fit, batches: Iterator[list[Move]] | list[list[Move]], refused: dict[object, float]) -> Fit | None:
    """After the first that raises the posterior, if any does. A move that fails alone is `refused` at its gain."""
    for batch in filter(None, batches):
        changed = moved(fit, batch)
        if changed.log_posterior > fit.log_posterior - SLACK:
            changed = most_probable(changed, changed.tuned())
        if changed.log_posterior > fit.log_posterior + min(map(_least_gain, batch)):
            return changed
        refused |= {_places(move): move.gain for move in batch if len(batch) == 1}
    return None


def _batches(fit: Fit, refused: dict[object, float]) -> Iterator[list[Move]]:
    """For each kind of move, the most promising first: all that can be made together, and then the best alone."""

    def ranked(moves: list[Move], least: float = 0.0) -> list[Move]:
        fresh = (
            move
            for move in moves
            if move.gain > max(least + _least_gain(move), refused.get(_places(move), least - 1) + 1)
        )
        return sorted(fresh, key=lambda move: -move.gain)

    def in_turn(moves: list[Move]) -> Iterator[list[Move]]:
        # Far weaker moves wait, since they may be echoes of the best.
        together = _apart([move for move in moves if move.gain > max(moves[0].gain / 20, 0)])
        yield from (together if len(together) > 1 else [], moves[:1])

    kinds = [
        ranked(revisions(fit) + revised_spreads(fit)),
        ranked(new_steps(fit), -SLACK),
        ranked(new_pulses(fit) + new_lulls(fit), len(fit.passing) / 10),  # among many, a slight one changes no answer
        ranked(seasonal_spreads(fit)),
        ranked(new_trend(fit), -SLACK),
        [move._replace(gain=move.gain / 3) for move in ranked(new_spreads(fit))],  # which could hide all the others
    ]
    for moves in sorted(kinds, key=lambda moves: -sum(max(move.gain, 0) for move in moves)):
        yield from in_turn(moves)
    yield from ([move] for move in ranked(regroupings(fit), -SLACK))
    yield hidden_steps(fit) if fit.events else []


def _least_gain(move: Move) -> float:
    """Only to set a variance anew must be worth the time."""
    gone, new = _places(move)
    return SLACK if gone == new else 0.1 * bool(new)


def _places(move: Move) -> tuple[object, ...]:
    def of(events: Sequence[Event]) -> object:
        return tuple((type(each), each.row, each.stop) for each in events)

    return of(move.gone), of(move.new)


def _apart(moves: Sequence[Move]) -> list[Move]:
    """The moves that touch no rows of an earlier one, and so can be made together."""
    taken, chosen = set[int](), []
    for move in moves:
        rows = {row for event in (*move.gone, *move.new) for row in range(event.row - 1, event.stop + 1)}
        if taken.isdisjoint(rows):
            chosen.append(move)
            taken |= rows
    return chosen
