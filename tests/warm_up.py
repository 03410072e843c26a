"""`python -m tests.warm_up` fills numba's cache, or the tests' many processes would compile the same loops at once."""

import torchbayes as tb
from tests.ranks_program import FRAME, JOBS, SERIES, Y
from torchbayes.kernels import dispatch

if __name__ == "__main__":
    dispatch.LOADING_SECONDS = 0
    for build, X, y, weights in JOBS.values():
        build().fit(X, y, weights).predict(X)
    tb.Ensemble().fit(FRAME[::10], Y[::10]).predict(FRAME)
    tb.ChangepointScorer().segment(SERIES)
    tb.find_changepoints(SERIES[0])
    tb.forecast(SERIES[0], 3)
