"""The events of a fit, by one move after another that raises its posterior."""

from collections.abc import Iterator, Sequence
from itertools import chain

from torchbayes.series.structure.additions import hidden_steps, new_bends, new_pulses, new_steps
from torchbayes.series.structure.events import Pulse
from torchbayes.series.structure.fit import Fit, most_probable
from torchbayes.series.structure.lulls import new_lulls
from torchbayes.series.structure.moves import Move, apart, moved, ranked
from torchbayes.series.structure.revisions import clusters_of_steps, exchanges, revisions, roughenings
from torchbayes.series.structure.spreads import new_spreads, seasonal_spreads

MOST_ROUNDS, MOST_EXCHANGES = 60, 12
FEW_ROWS = 1_500
LEAST_GAIN = 0.1  # in nats, of a move that adds anything
TRIED_FROM = -3.0  # a move is tried from this foreseen gain on, since the noise and the variances then follow it
GAIN_PER_PULSE, FEW_PULSES = 0.25, 5  # nats for each pulse beyond so many
RETRIED_AFTER = 20.0  # a refused move is tried again once the posterior has risen by so many nats


def with_events(fit: Fit) -> Fit:
    """The fit with its best events. A long series is searched under a few mixes of noise, while those stay the best."""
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
        refused = {key: then for key, then in refused.items() if fit.log_posterior < then + RETRIED_AFTER}
        turns = _revisions(fit, refused), _additions(fit)
        for batch in chain(*(turns[::-1] if was_revised else turns)):
            if (key := _key(batch)) in refused or _is_negligible(fit, batch):
                continue
            changed = followed_up(fit, batch)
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
    """Try pulses in place of a cluster of steps. A holiday may have drawn several, none of which can go alone."""
    for cluster in clusters_of_steps(fit):
        if (key := _key([Move(0.0, cluster)])) not in refused:
            refused[key], changed = fit.log_posterior, fit.changed(cluster)
            for _ in range(len(cluster)):
                passing = ranked(new_pulses(changed) + new_lulls(changed))
                first, last = cluster[0].row, cluster[-1].row
                near = [move for move in passing if first <= move.new[0].stop and move.new[0].row <= last]
                if not near or near[0].gain < TRIED_FROM:
                    break
                changed = after_revision(moved(changed, near[:1]))
            if (changed := changed.tuned()).log_posterior > fit.log_posterior:
                return changed
    return fit


def _is_negligible(fit: Fit, batch: list[Move]) -> bool:
    """Among many pulses, a slight gain from some more changes no answer."""
    is_of_pulses = all(each.kind == Pulse.kind for move in batch for each in (*move.gone, *move.new))
    return is_of_pulses and sum(move.gain for move in batch) < GAIN_PER_PULSE * (len(fit.passing) - FEW_PULSES)


def _key(batch: Sequence[Move]) -> object:
    return frozenset(
        (is_new, type(each), each.row, each.stop)
        for move in batch
        for is_new, events in enumerate((move.gone, move.new))
        for each in events
    )


def followed_up(fit: Fit, batch: list[Move]) -> Fit:
    """The fit after these moves. If they nearly pay, the variances and the other events are revised too."""
    changed = moved(fit, batch)
    lasting = sum(each.lasts for move in batch for each in move.new)
    least = TRIED_FROM * len(batch) if lasting or not batch[0].new else RETRIED_AFTER
    if changed.log_posterior > fit.log_posterior + least:
        changed = most_probable(changed, changed.tuned())
    if any(each.kind == Pulse.kind for each in batch[0].gone):  # a step that has lost its pulse may belong elsewhere
        worst = -RETRIED_AFTER
    else:
        has_rivals = lasting > 1 or any(each.kind != Pulse.kind for each in fit.events)
        worst = 2 * TRIED_FROM * len(batch) if has_rivals and not batch[0].gone else 0.0
    is_near = worst < changed.log_posterior - fit.log_posterior <= LEAST_GAIN
    return after_revision(changed) if lasting and is_near else changed


def after_revision(fit: Fit) -> Fit:
    batch = apart(_worthwhile(revisions(fit)))
    return most_probable(fit, moved(fit, batch)) if batch else fit


def _worthwhile(moves: list[Move]) -> list[Move]:
    return ranked([move for move in moves if move.gain > LEAST_GAIN * bool(move.new)])


def _revisions(fit: Fit, refused: dict[object, float]) -> Iterator[list[Move]]:
    """Batches of moves that drop, shift or exchange events, in the order in which they are tried."""
    revised = [move for move in revisions(fit) if _key([move]) not in refused]
    of_noise = [*(move for move in seasonal_spreads(fit) if move.gain > 0), *roughenings(fit)]
    yield from _together_then_alone(_worthwhile(revised) + [move for move in of_noise if _key([move]) not in refused])
    if len(swaps := exchanges(fit)) > 1:
        yield apart(swaps)
    yield from ([move] for move in swaps[:MOST_EXCHANGES])
    yield from ([move] for move in revised if not move.new and move.gain > TRIED_FROM and move.gone[0].lasts)


def _additions(fit: Fit) -> Iterator[list[Move]]:
    """Batches of new events, the best kind first. A change of spread could hide all others, so it needs more gain."""
    steps, passing, spreads = ranked(new_steps(fit)), ranked(new_pulses(fit) + new_lulls(fit)), ranked(new_spreads(fit))
    if spreads and spreads[0].gain > RETRIED_AFTER + 2 * sum(max(move.gain, 0) for move in (*steps[:1], *passing)):
        yield from _best_of(spreads)
    if passing and passing[0].gain > max(steps[0].gain if steps else 0, -TRIED_FROM):
        yield from _best_of(passing)  # without waiting for the bends, which are slow to scan
    bends = ranked(new_bends(fit))
    kinds = (own for own in (steps, passing, bends) if own)
    for moves in sorted(kinds, key=lambda own: -own[0].gain):
        yield from _best_of(moves)
    yield from _best_of(spreads)
    if steps and bends and min(steps[0].gain, bends[0].gain) > TRIED_FROM and bends[0].new[0].lasts:
        yield [steps[0], bends[0]]  # each may hide the other
    if len(hidden := [move for move in hidden_steps(fit) if move.gain > TRIED_FROM]) > 1:
        yield hidden


def _best_of(moves: list[Move]) -> Iterator[list[Move]]:
    """Batches from ranked moves of one kind. Far weaker ones wait, since they may be echoes of the best."""
    if moves and moves[0].gain > (TRIED_FROM if moves[0].new[0].lasts else LEAST_GAIN):
        least = max(moves[0].gain / 20, 0)
        yield from _together_then_alone([moves[0], *(move for move in moves[1:] if move.gain > least)])


def _together_then_alone(moves: list[Move]) -> Iterator[list[Move]]:
    if moves:
        yield apart(moves)
        yield moves[:1]
