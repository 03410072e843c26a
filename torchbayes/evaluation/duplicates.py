"""Columns that say nearly the same thing, which naive Bayes would count twice."""

import numpy as np
import pandas as pd
import scipy.sparse

from torchbayes.core.sampling import sample_rows

ROWS, MOST_COLUMNS, LEAST_SHARED_ROWS = 3_000, 300, 20
ALIKE = 0.95


def near_duplicates(X: pd.DataFrame, kinds: list[str]) -> list[tuple[str, str]]:
    """Each column that repeats an earlier one, with the first such."""
    sample = X.take(sample_rows(len(X), ROWS).numpy())
    pairs = []
    for family, likeness in ((("gaussian", "binned"), _rank_correlation), (("categorical", "bernoulli"), _agreement)):
        names = [name for name, kind in zip(X.columns, kinds, strict=True) if kind in family][:MOST_COLUMNS]
        if len(names) > 1 and len(sample) >= LEAST_SHARED_ROWS:
            alike = np.tril(likeness(sample[names]) >= ALIKE, -1)
            pairs += [(names[later], names[alike[later].argmax()]) for later in np.flatnonzero(alike.any(1))]
    return pairs


def _rank_correlation(numbers: pd.DataFrame) -> np.ndarray:
    return numbers.rank().corr(min_periods=LEAST_SHARED_ROWS).to_numpy() ** 2


def _agreement(categories: pd.DataFrame) -> np.ndarray:
    """Cramér's V against the larger number of levels: 1 only if each column determines the other."""
    codes = np.column_stack([pd.factorize(column, use_na_sentinel=False)[0] for _, column in categories.items()])
    sizes = codes.max(0) + 1
    slots = (codes + np.r_[0, sizes.cumsum()[:-1]]).ravel()
    scaled = np.bincount(slots)[slots] ** -0.5
    indicators = scipy.sparse.csr_array((scaled, slots, np.arange(0, len(slots) + 1, len(sizes))))
    owners = scipy.sparse.csr_array(
        (np.ones(sizes.sum()), (np.arange(sizes.sum()), np.repeat(np.arange(len(sizes)), sizes)))
    )
    shared = (owners.T @ (indicators.T @ indicators).power(2) @ owners).toarray() - 1
    return np.sqrt(shared.clip(0) / (np.maximum.outer(sizes, sizes) - 1).clip(1))
