"""How many functions each input gets."""

from enum import IntEnum

# A curve is so many waves, the kth scaled by k^-DECAY. That is nearly a random walk, so it can turn sharply.
WAVES, DECAY = 20, 1.15
# Finer waves, up to this order, join a curve if the evidence wants them. Each needs so many rows.
FINEST, ROWS_PER_FINE_WAVE = 128, 16
# The curves together have twice as many functions as there are rows, but within these bounds.
CURVE_FUNCTIONS = (400, 1_200)
MOST_NUMBERS = 2_000
# A table is wide if it has fewer rows than this for each input, and more than a few inputs. Its inputs are screened
# before the first fit, at a cost that is cubic in the rows.
ROWS_PER_INPUT, FEW_INPUTS, MOST_SCREENED_ROWS = 8, 5, 4_000
# The column with the most levels is kept as codes if it has more than this. The others share so many indicators.
DENSE_LEVELS, INDICATORS = 100, 1_500
# A pair multiplies so many of a number's first waves, of a cycle's, or of a category's commonest levels.
PAIR_WAVES, PAIR_CYCLE_WAVES, PAIR_LEVELS = 4, 8, 8

Wave = tuple[int, int, bool, float]  # input, frequency, whether it is a sine, standard deviation


class GroupKind(IntEnum):
    CONSTANT = 0
    LINE = 1
    CURVE = 2
    CYCLE = 3
    GAP = 4
    LEVELS = 5
    DETAIL = 6
    PAIR = 7
    KERNEL = 8


def waves_per_curve(rows: int, curves: int, outputs: int) -> int:
    least, most = CURVE_FUNCTIONS
    return min(WAVES, int(min(max(2 * rows, least), most / outputs**0.5) // max(curves, 1)))


def curve(source: int, orders: range, cyclic: bool, decay: float = DECAY) -> list[Wave]:
    """A cycle's waves are a cosine and a sine of each frequency."""
    frequencies = [(order + 1) // 2 if cyclic else order for order in orders]
    return [
        (source, frequency, cyclic and order % 2 == 0, (frequency / frequencies[0]) ** -decay)
        for order, frequency in zip(orders, frequencies, strict=True)
    ]


def shared_out(wanted: list[int], total: int) -> int:
    """The most that any one may have, if those who want less get what they want."""
    left, ascending = total, sorted(wanted)
    for index, each in enumerate(ascending):
        if each * (len(ascending) - index) > left:
            return max(left // (len(ascending) - index), 1)
        left -= each
    return total
