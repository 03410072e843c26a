"""The most probable hypothesis about a series, by one change after another that raises the posterior."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from torchbayes.changepoint.seasons.calendar import Calendar
from torchbayes.series.additions import hidden_steps, new_bends, new_pulses, new_steps
from torchbayes.series.events import Bend, Pulse
from torchbayes.series.fit import Fit, Scale, most_probable
from torchbayes.series.moves import Move, apart, moved, ranked
from torchbayes.series.revisions import exchanges, revisions
from torchbayes.series.seasons import with_seasons
from torchbayes.series.spreads import new_spreads
from torchbayes.series.terms import Term

MOST_ROUNDS = 60
LEAST_GAIN = 0.5  # in nats, of a move that adds anything
HOPE = -3.0  # a move is tried from this foreseen gain on, since the noise and the variances then follow it


def search(values: Tensor, ticks: Tensor, calendar: Calendar, longest: int, given: Sequence[Term] = ()) -> Fit:
    """For values (n,) that vary, at ticks (n,) from 0, beside some `given` terms. A pulse has up to `longest` rows."""
    scales = [Scale.of(values, is_logged) for is_logged in (True, False) if not is_logged or values.min() > 0]
    level = Fit(ticks, scales[0], tuple(given), (), torch.zeros_like(ticks)).tuned().tuned()
    plain = most_probable(level, level.changed(new=[Bend(0, 100.0 * len(ticks))]))
    seasonal = with_seasons(plain, calendar)
    starts = [seasonal]
    # Even steps look like a season, and a rough season like steps, so each gets to go first. Under a week, steps that
    # come every few weeks look like one longer season.
    parts = {own for own in calendar.short for period in seasonal.periods if period > own > 1 and period % own == 0}
    for before in [[], *([own] for own in sorted(parts) if own not in seasonal.periods and calendar.given is None)]:
        start = _on_best_scale(with_seasons(plain, replace(calendar, given=before)), scales)
        stepped = moved(start, [move for move in hidden_steps(start) if move.gain > HOPE])
        if stepped.log_posterior > start.log_posterior + LEAST_GAIN:
            starts.append(with_seasons(_revised(_revised(stepped, longest), longest), calendar))
    fit = _with_events(_on_best_scale(most_probable(*starts), scales), longest)
    return fit if (other := _on_best_scale(fit, scales)) is fit else _with_events(other, longest)


def _on_best_scale(fit: Fit, scales: list[Scale]) -> Fit:
    return most_probable(fit, *(replace(fit, scale=scale).tuned() for scale in scales if scale is not fit.scale))


def _with_events(fit: Fit, longest: int) -> Fit:
    refused = set[object]()
    for _ in range(MOST_ROUNDS):
        for batch in _batches(fit, longest):
            key = frozenset((type(each), each.row, each.stop) for move in batch for each in (*move.gone, *move.new))
            if key in refused:
                continue
            changed = _followed_up(fit, batch, longest)
            if changed.log_posterior > fit.log_posterior + LEAST_GAIN * any(move.new for move in batch):
                fit = changed
                break
            refused.add(key)
        else:
            break
    return fit


def _followed_up(fit: Fit, batch: list[Move], longest: int) -> Fit:
    """Moves that nearly pay may do so once the rest of the model has followed them."""
    changed = moved(fit, batch)
    if changed.log_posterior > fit.log_posterior + 2 * HOPE and not any(
        isinstance(each, Pulse) for each in batch[0].new
    ):
        changed = most_probable(changed, changed.tuned())
        if changed.log_posterior <= fit.log_posterior + LEAST_GAIN and not batch[0].gone:
            changed = _revised(changed, longest)
    return changed


def _revised(fit: Fit, longest: int) -> Fit:
    batch = apart(_worthwhile(revisions(fit, longest)))
    return most_probable(fit, moved(fit, batch)) if batch else fit


def _worthwhile(moves: list[Move]) -> list[Move]:
    return ranked([move for move in moves if move.gain > LEAST_GAIN * bool(move.new)])


def _batches(fit: Fit, longest: int) -> Iterator[list[Move]]:
    """In the order of trying. Each kind of move comes many at once, and then the best alone."""
    revised = revisions(fit, longest)
    yield from _together_then_alone(_worthwhile(revised))
    yield from ([move] for move in exchanges(fit, longest))
    kinds = new_steps(fit), new_pulses(fit, longest), new_bends(fit), new_spreads(fit)
    hopeful = sorted((own for own in map(ranked, kinds) if own and own[0].gain > HOPE), key=lambda own: -own[0].gain)
    for best, *others in hopeful:
        yield from _together_then_alone([best, *(move for move in others if move.gain > max(best.gain / 10, 0))])
    if len(steps := [move for move in hidden_steps(fit) if move.gain > 2 * HOPE]) > 1:
        yield steps
    doubtful = (move for move in revised if not move.new and move.gain > HOPE and not isinstance(move.gone[0], Pulse))
    yield from ([move] for move in doubtful)


def _together_then_alone(moves: list[Move]) -> Iterator[list[Move]]:
    if moves:
        yield apart(moves)
        yield moves[:1]
