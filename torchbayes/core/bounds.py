"""Numerical limits that the models share."""

# With fewer rows, a target may well be positive in all of them by chance.
ROWS_TO_TRUST_A_FLOOR = 20
# Keeps a divisor, or the argument of a logarithm, above 0.
TINY = 1e-300
# Keeps a prediction far from the data finite.
LARGEST_EXPONENT = 300.0
# Half the width of a 95% interval, in standard errors.
Z_95 = 1.96
FEWEST_SHARING = 5  # rows, that must share a word or a centre for a saved model to hold it
