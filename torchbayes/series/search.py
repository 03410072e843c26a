"""The most probable hypothesis about a series, by one change after another that raises the posterior."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from torchbayes.series.additions import hidden_steps, new_bends, new_pulses, new_steps, trend_of
from torchbayes.series.calendar import Calendar
from torchbayes.series.events import Pulse
from torchbayes.series.fit import Fit, most_probable
from torchbayes.series.lulls import new_lulls
from torchbayes.series.moves import Move, apart, moved, ranked
from torchbayes.series.odd_days import with_odd_days
from torchbayes.series.revisions import clusters_of_steps, exchanges, revisions, roughenings
from torchbayes.series.seasons import Spectrum, own_spectrum, with_seasons
from torchbayes.series.spreads import new_spreads, seasonal_spreads

MOST_ROUNDS, MOST_EXCHANGES = 60, 12
FEW_ROWS = 1_500
LEAST_GAIN = 0.1  # in nats, of a move that adds anything
HOPE = -3.0  # a move is tried from this foreseen gain on, since the noise and the variances then follow it
TRIFLE = 0.25  # nats for each pulse
SECOND_CHANCE = 20.0  # a refused move is tried again once the posterior has risen by so many nats


def search(rivals: Sequence[Fit], calendar: Calendar, spectrum: Spectrum = own_spectrum) -> Fit:
    """From the `rivals`, which have the user's terms alone, and differ in their likelihoods."""
    level = rivals[0].tuned().tuned()
    plain = most_probable(level, level.changed(new=[trend_of(level)]))
    seasonal = with_seasons(plain, calendar, spectrum)
    # Even steps look like a season, and a rough season like steps, so each gets to go first. Under a week, steps that
    # come every few weeks look like one longer season.
    parts = {own for own in calendar.short for period in seasonal.periods if period > own > 1 and period % own == 0}
    parts |= (
        {min(seasonal.periods)}
        if len(seasonal.periods) > 1 and max(seasonal.periods) not in calendar.periods
        else set()
    )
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
    return other if other.log_posterior < fit.log_posterior - HOPE else with_events(other)


def with_events(fit: Fit) -> Fit:
    """Among many rows the mixes of noise differ clearly, so a few are enough for as long as they stay the likeliest."""
    if fit.rows <= FEW_ROWS:
        return _climbed(fit)
    fit = fit.narrowed()
    for _ in range(3):
        if (climbed := _climbed(fit)) is fit:
            break
        tried, fit = fit.screening.mixes.table, climbed.narrowed()
        if (tried == fit.screening.mixes.table[fit.screening.likeliest]).all(1).any():
            break
    return fit


def _climbed(fit: Fit) -> Fit:
    refused, was_revised = dict[object, float](), False  # each batch with the log posterior at the time
    for _ in range(MOST_ROUNDS):
        refused = {key: then for key, then in refused.items() if fit.log_posterior < then + SECOND_CHANCE}
        turns = _revisions(fit, refused), _additions(fit)
        for batch in chain(*(turns[::-1] if was_revised else turns)):
            if (key := _key(batch)) in refused or _is_trifle(fit, batch):
                continue
            changed = _followed_up(fit, batch)
            if changed.log_posterior > fit.log_posterior + LEAST_GAIN * any(move.new for move in batch):
                fit, was_revised = changed, any(move.gone for move in batch)
                break
            refused[key] = fit.log_posterior
        else:
            if (changed := _with_steps_as_pulses(fit, refused)) is fit:
                break
            fit = changed
    return fit


def _with_steps_as_pulses(fit: Fit, refused: dict[object, float]) -> Fit:
    """A holiday of some shape may have drawn several steps, none of which can go alone."""
    for cluster in clusters_of_steps(fit):
        if (key := _key([Move(0.0, cluster)])) not in refused:
            refused[key], changed = fit.log_posterior, fit.changed(cluster)
            for _ in range(len(cluster)):
                passing = ranked(new_pulses(changed) + new_lulls(changed))
                near = [
                    move
                    for move in passing
                    if cluster[0].row <= move.new[0].stop and move.new[0].row <= cluster[-1].row
                ]
                if not near or near[0].gain < HOPE:
                    break
                changed = _revised(moved(changed, near[:1]))
            if (changed := changed.tuned()).log_posterior > fit.log_posterior:
                return changed
    return fit


def _with_hidden_steps(fit: Fit, rivals: Sequence[Fit]) -> Fit | None:
    """None if they do not pay."""
    fit = _on_best_scale(fit, rivals)  # logs would squash the later steps of a staircase
    if hidden := _unpaired(fit, [move for move in hidden_steps(fit) if move.gain > HOPE]):
        stepped = _followed_up(fit, hidden)
        if stepped.log_posterior > fit.log_posterior + LEAST_GAIN:
            return _revised(_revised(stepped))
    return None


def _unpaired(fit: Fit, steps: list[Move]) -> list[Move]:
    """Without those that the next one, or the one before, soon undoes. Such pairs are first tried as pulses."""
    rows = [move.new[0].row for move in steps]
    rises = (fit.screening.step_gradients[fit.screening.likeliest, rows] > 0).tolist()
    pairs = [at for at in range(1, len(rows)) if rows[at] - rows[at - 1] <= fit.longest and rises[at] != rises[at - 1]]
    paired = {*pairs, *(at - 1 for at in pairs)}
    return [move for at, move in enumerate(steps) if at not in paired]


def _is_trifle(fit: Fit, batch: list[Move]) -> bool:
    """Among many pulses, a slight gain from some more changes no answer."""
    is_of_pulses = all(each.kind == Pulse.kind for move in batch for each in (*move.gone, *move.new))
    return is_of_pulses and sum(move.gain for move in batch) < TRIFLE * (len(fit.passing) - 5)


def _key(batch: Sequence[Move]) -> object:
    return frozenset(
        (is_new, type(each), each.row, each.stop)
        for move in batch
        for is_new, events in enumerate((move.gone, move.new))
        for each in events
    )


def _on_best_scale(fit: Fit, rivals: Sequence[Fit]) -> Fit:
    return most_probable(fit, *on_other_scales(fit, rivals))


def on_other_scales(fit: Fit, rivals: Sequence[Fit]) -> Iterator[Fit]:
    for rival in rivals if len(rivals) > 1 else ():
        if rival.likelihood is not fit.likelihood:
            terms = (*rival.terms, *fit.terms[len(rival.terms) :])
            held = fit.held * (rival.likelihood.unit / fit.likelihood.unit)
            yield _with_seasonal_spread(replace(fit, likelihood=rival.likelihood, terms=terms, held=held).tuned())


def _with_seasonal_spread(fit: Fit) -> Fit:
    return most_probable(fit, *(moved(fit, [move]) for move in seasonal_spreads(fit) if move.gain > 0))


def _followed_up(fit: Fit, batch: list[Move]) -> Fit:
    """Changes that nearly pay may do so once the rest of the model has followed them."""
    changed = moved(fit, batch)
    lasting = sum(each.lasts for move in batch for each in move.new)
    if changed.log_posterior - fit.log_posterior > (
        HOPE * len(batch) if lasting or not batch[0].new else SECOND_CHANCE
    ):
        changed = most_probable(changed, changed.tuned())
    if any(each.kind == Pulse.kind for each in batch[0].gone):  # a step that has lost its pulse may belong elsewhere
        worst = -SECOND_CHANCE
    else:
        has_rivals = lasting > 1 or any(each.kind != Pulse.kind for each in fit.events)
        worst = 2 * HOPE * len(batch) if has_rivals and not batch[0].gone else 0.0
    return _revised(changed) if lasting and worst < changed.log_posterior - fit.log_posterior <= LEAST_GAIN else changed


def _revised(fit: Fit) -> Fit:
    batch = apart(_worthwhile(revisions(fit)))
    return most_probable(fit, moved(fit, batch)) if batch else fit


def _worthwhile(moves: list[Move]) -> list[Move]:
    return ranked([move for move in moves if move.gain > LEAST_GAIN * bool(move.new)])


def _revisions(fit: Fit, refused: dict[object, float]) -> Iterator[list[Move]]:
    """In the order of trying."""
    revised = [move for move in revisions(fit) if _key([move]) not in refused]
    of_noise = [*(move for move in seasonal_spreads(fit) if move.gain > 0), *roughenings(fit)]
    yield from _together_then_alone(_worthwhile(revised) + [move for move in of_noise if _key([move]) not in refused])
    if len(swaps := exchanges(fit)) > 1:
        yield apart(swaps)
    yield from ([move] for move in swaps[:MOST_EXCHANGES])
    yield from ([move] for move in revised if not move.new and move.gain > HOPE and move.gone[0].lasts)


def _additions(fit: Fit) -> Iterator[list[Move]]:
    """The kind of event that promises most comes first. A spread would hide all others, so it must promise more."""
    steps, passing, spreads = ranked(new_steps(fit)), ranked(new_pulses(fit) + new_lulls(fit)), ranked(new_spreads(fit))
    if spreads and spreads[0].gain > SECOND_CHANCE + 2 * sum(max(move.gain, 0) for move in (*steps[:1], *passing)):
        yield from _best_of(spreads)
    if passing and passing[0].gain > max(steps[0].gain if steps else 0, -HOPE):
        yield from _best_of(passing)  # without waiting for the bends, which are slow to scan
    bends = ranked(new_bends(fit))
    kinds = (own for own in (steps, passing, bends) if own)
    for moves in sorted(kinds, key=lambda own: -own[0].gain):
        yield from _best_of(moves)
    yield from _best_of(spreads)
    if steps and bends and min(steps[0].gain, bends[0].gain) > HOPE and bends[0].new[0].lasts:
        yield [steps[0], bends[0]]  # each may hide the other
    if len(hidden := [move for move in hidden_steps(fit) if move.gain > HOPE]) > 1:
        yield hidden


def _best_of(moves: list[Move]) -> Iterator[list[Move]]:
    """Of one kind, and ranked. Beside a large change there are echoes of it."""
    if moves and moves[0].gain > (HOPE if moves[0].new[0].lasts else LEAST_GAIN):
        least = max(moves[0].gain / 20, 0)
        yield from _together_then_alone([moves[0], *(move for move in moves[1:] if move.gain > least)])


def _together_then_alone(moves: list[Move]) -> Iterator[list[Move]]:
    if moves:
        yield apart(moves)
        yield moves[:1]
