"""Bounds on a predicted number, which regression and boosting share."""

# With fewer rows, a target may well be positive in all of them by chance.
ROWS_TO_TRUST_A_FLOOR = 20
# Keeps a prediction far from the data finite.
LARGEST_EXPONENT = 300.0
