"""How the tree kernels lay out a tree. Node 1 is the root, and node i has the children 2i and 2i + 1."""

# The fields of a growing node. LOW and HIGH bound its value, under monotone constraints.
RESIDUAL, CURVATURE, VALUE, LOW, HIGH, STATE, COLUMN, THRESHOLD, RULE, EVIDENCE, FIELDS = range(11)
# A node's state: it will not split, or its histogram is to be counted, or is its parent's less its sibling's.
CLOSED, COUNTED, DERIVED = range(3)
# A rule is one of these, plus 1 if a missing cell goes right. The threshold is then a number, or the levels that go
# right as bits, or where in the theta such words of bits begin.
BY_NUMBER, BY_BITS, BY_WORDS = 0, 2, 4
WORD_BITS = 48  # that a float64 holds exactly

# Of the root's curvature. Less than this is what a subtraction leaves of an empty bin.
EMPTY = 1e-12
# Gains this close are a tie, which goes to the first. So the order of a sum cannot change the choice.
TIED = 1e-10
# Sorting k useless levels and cutting them in two gains about 2k / pi, in twice the log evidence. That is charged for,
# with a margin, beyond the first few levels, which gain about what choosing a number's cut does.
GAIN_PER_LEVEL, GAIN_PER_ROOT_LEVEL, FREE_LEVELS = 0.64, 1.0, 16
