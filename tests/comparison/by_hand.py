"""The evidence of one model at a time, from the definitions."""

import numpy as np
from scipy import integrate, optimize, special, stats


def over_g(log_factor, rows, prior):
    if prior == "unit":
        return log_factor(rows)
    grid = np.log(rows) + np.linspace(-10, 30, 2001)
    logs = [log_factor(g) for g in np.exp(grid)] + stats.invgamma.logpdf(np.exp(grid), 0.5, scale=rows / 2) + grid
    return special.logsumexp(logs) + np.log(grid[1] - grid[0])


def linear(X, y, prior):
    """The log Bayes factor against the intercept alone."""
    rows, X, y = len(y), X - X.mean(0), y - y.mean()
    fitted, _, rank, _ = np.linalg.lstsq(X, y)
    left = np.square(y - X @ fitted).sum() / np.square(y).sum()
    return over_g(lambda g: (rows - 1 - rank) / 2 * np.log1p(g) - (rows - 1) / 2 * np.log1p(g * left), rows, prior)


def with_groups(X, y, groups):
    """Under unit information, by the rows' whole covariance matrix, with the groups' share of the noise uniform."""
    rows, ones = len(y), np.ones(len(y))

    def log_evidence(share):
        noise = np.eye(rows) + share / (1 - share) * (groups[:, None] == groups)
        precision = np.linalg.inv(noise)
        centred = X - ones @ precision @ X / precision.sum()
        covariance = noise + rows * centred @ np.linalg.inv(centred.T @ precision @ centred) @ centred.T
        precision = np.linalg.inv(covariance)
        squares = y @ precision @ y - (ones @ precision @ y) ** 2 / precision.sum()
        return -(np.linalg.slogdet(covariance)[1] + np.log(precision.sum()) + (rows - 1) * np.log(squares)) / 2

    top = log_evidence(0.5)
    return top + np.log(integrate.quad(lambda share: np.exp(log_evidence(share) - top), 0, 1)[0])


def generalised(X, log_likelihood, variance, prior, points=25):
    """Gauss-Hermite quadrature over the intercept and the slopes. `log_likelihood` takes predictors (..., rows)."""
    rows, size = X.shape
    Z = np.column_stack([np.ones(rows), np.linalg.qr(X - X.mean(0))[0] * np.sqrt(rows)])

    def log_joint(weights):
        slopes = weights[..., 1:]
        if prior == "unit" or not size:
            log_prior = stats.norm.logpdf(slopes, scale=np.sqrt(variance)).sum(-1)
        else:  # Zellner and Siow's is Cauchy's
            log_prior = stats.multivariate_t(shape=variance * np.eye(size), df=1).logpdf(slopes)
        return log_likelihood(weights @ Z.T) + log_prior

    found = optimize.minimize(lambda weights: -log_joint(weights), np.zeros(size + 1))
    root = 1.2 * np.linalg.cholesky(found.hess_inv)
    nodes, masses = np.polynomial.hermite_e.hermegauss(points)
    grid = np.stack(np.meshgrid(*[np.arange(points)] * (size + 1)), -1).reshape(-1, size + 1)
    logs = log_joint(found.x + nodes[grid] @ root.T) + (np.log(masses) + nodes**2 / 2)[grid].sum(1)
    return special.logsumexp(logs) + np.log(root.diagonal()).sum()
