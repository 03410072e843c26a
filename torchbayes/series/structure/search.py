"""The most probable hypothesis about a series: its scale, its seasons, its odd days and its events."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchbayes.series.calendar import Calendar
from torchbayes.series.structure.additions import hidden_steps, trend_of
from torchbayes.series.structure.climb import LEAST_GAIN, TRIED_FROM, after_revision, followed_up, with_events
from torchbayes.series.structure.fit import Fit, most_probable
from torchbayes.series.structure.moves import Move, moved
from torchbayes.series.structure.odd_days import with_odd_days
from torchbayes.series.structure.seasons import Spectrum, own_spectrum, with_seasons
from torchbayes.series.structure.spreads import seasonal_spreads


def search(rivals: Sequence[Fit], calendar: Calendar, spectrum: Spectrum = own_spectrum) -> Fit:
    """From the `rivals`, which have the user's terms alone, and differ in their likelihoods."""
    level = rivals[0].tuned().tuned()
    plain = most_probable(level, level.changed(new=[trend_of(level)]))
    seasonal = with_seasons(plain, calendar, spectrum)
    # Even steps look like a season, and a rough season like steps, so each gets to go first. Under a week, steps that
    # come every few weeks look like one longer season.
    parts = {own for own in calendar.short for period in seasonal.periods if period > own > 1 and period % own == 0}
    if len(seasonal.periods) > 1 and max(seasonal.periods) not in calendar.periods:
        parts.add(min(seasonal.periods))
    starts = [seasonal, plain] if seasonal.periods else [plain]
    if calendar.given is None:
        starts += [with_seasons(plain, replace(calendar, given=[own]), spectrum) for own in sorted(parts)]
    stepped = (_with_hidden_steps(start, rivals) for start in starts)
    fit = most_probable(seasonal, *(with_seasons(own, calendar, spectrum) for own in stepped if own))
    turn = min((period for period in fit.periods if period in calendar.short), default=0.0)
    fit = replace(fit, longest=calendar.longest_pulse(fit.rows, fit.periods), turn=turn)
    fit = with_events(with_odd_days(_on_best_scale(_with_seasonal_spread(fit), rivals)))
    if not any(event.row for event in fit.events):
        return fit
    # Without the events in its way, the evidence may favour another scale or see another season.
    other = with_seasons(_on_best_scale(most_probable(fit, fit.tuned()), rivals), calendar, spectrum)
    return other if other.log_posterior < fit.log_posterior - TRIED_FROM else with_events(other)


def _with_hidden_steps(fit: Fit, rivals: Sequence[Fit]) -> Fit | None:
    """The fit with all its hidden steps at once, or None if that does not raise the posterior."""
    fit = _on_best_scale(fit, rivals)  # logs would squash the later steps of a staircase
    if hidden := _unpaired(fit, [move for move in hidden_steps(fit) if move.gain > TRIED_FROM]):
        stepped = followed_up(fit, hidden)
        if stepped.log_posterior > fit.log_posterior + LEAST_GAIN:
            return after_revision(after_revision(stepped))
    return None


def _unpaired(fit: Fit, steps: list[Move]) -> list[Move]:
    """The steps that no neighbour soon undoes. Pairs that undo each other are first tried as pulses."""
    rows = [move.new[0].row for move in steps]
    rises = (fit.screening.step_gradients[fit.screening.likeliest, rows] > 0).tolist()
    pairs = [at for at in range(1, len(rows)) if rows[at] - rows[at - 1] <= fit.longest and rises[at] != rises[at - 1]]
    paired = {*pairs, *(at - 1 for at in pairs)}
    return [move for at, move in enumerate(steps) if at not in paired]


def _on_best_scale(fit: Fit, rivals: Sequence[Fit]) -> Fit:
    return most_probable(fit, *_on_other_scales(fit, rivals))


def _on_other_scales(fit: Fit, rivals: Sequence[Fit]) -> Iterator[Fit]:
    for rival in rivals if len(rivals) > 1 else ():
        if rival.likelihood is not fit.likelihood:
            terms = (*rival.terms, *fit.terms[len(rival.terms) :])
            held = fit.held * (rival.likelihood.unit / fit.likelihood.unit)
            yield _with_seasonal_spread(replace(fit, likelihood=rival.likelihood, terms=terms, held=held).tuned())


def _with_seasonal_spread(fit: Fit) -> Fit:
    return most_probable(fit, *(moved(fit, [move]) for move in seasonal_spreads(fit) if move.gain > 0))
