import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import torchbayes as tb
from tests.samples import mixed_rows
from torchbayes.core.notes import collected_notes, tell


def test_a_note_goes_to_the_innermost_caller_that_collects_and_to_no_other_thread():
    with pytest.warns(tb.ModelWarning) as caught, collected_notes() as outer:
        with collected_notes() as inner:
            tell("inner")
            with ThreadPoolExecutor(1) as pool:
                pool.submit(tell, "another thread's").result()
        tell("outer")
    assert (inner, outer, [str(each.message) for each in caught]) == (["inner"], ["outer"], ["another thread's"])


def test_fits_in_threads_leave_the_warnings_on():
    X, y = mixed_rows(60)
    tb.Ensemble().fit(X, y)  # libraries add filters of their own as they are imported
    before, together = list(warnings.filters), threading.Barrier(3)

    def fit(seed):
        together.wait()
        return tb.Ensemble(seed=seed).fit(X, y).explain(X[:2])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fit, range(3)))
    assert warnings.filters == before
    with pytest.raises(tb.ModelWarning, match="Extrapolating"):  # which the tests' settings make an error
        tb.BasisRegression().fit([0.0, 1, 2], [0.0, 1, 3])([50.0])
