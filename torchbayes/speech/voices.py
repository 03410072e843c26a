"""The evidence for giving each short block of speech to a voice.

A voice is a Gaussian under a Normal-inverse-Wishart prior. The covariances are shared or each voice's own.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from torchbayes.speech.features import pauses_before, voice_features, whitened

BLOCK, SHORT_PAUSE = 10, 10  # frames
# A voice is no Gaussian, so with enough speech any would differ from itself. Two are judged on at most so many frames.
JUDGED_FRAMES = 2_600
# Turns change at pauses: the discount on the cost of a switch follows log(1 + odds / (1 + frames / scale)).
PAUSE_ODDS, PAUSE_SCALE = 40, 3


@dataclass(frozen=True)
class VoicePrior:
    frames_per_observation: float  # frames overlap, and a sound lasts for several
    covariance_strength: float  # in observations
    switch_cost: float  # in nats, within speech
    voice_cost: float = 0.0  # the log prior odds against one more voice
    mean_strength: float = 8.0


# Counting voices takes more caution than sharing the speech among a known number.
COUNTING, LABELLING = VoicePrior(11.0, 90.0, 7.0, 8.0), VoicePrior(9.0, 200.0, 4.0)
SAME_SOUND = 0.8  # a prior: the correlation over half a second of cepstra, which no one reaches by speaking twice
DISTINCT = 0.05  # the log Bayes factor for each observation, above which two voices are two people


@dataclass(frozen=True)
class Blocks:
    moments: Tensor  # (blocks, 1 + d, 1 + d) sums of products of [1, features], in observations
    plain_moments: Tensor  # the same of the cepstra as they were, which the search does not see
    pauses: Tensor  # (blocks,) silent frames before each
    prior: VoicePrior

    @classmethod
    def of(cls, frames: Tensor, spoken: Tensor, prior: VoicePrior) -> tuple["Blocks", Tensor]:
        """Of the frames (n, 1 + d) at these positions, with each one's block (spoken,). No block spans a pause."""
        features, weights = voice_features(frames, spoken)
        pauses = pauses_before(spoken)
        index = torch.arange(len(spoken), device=spoken.device)
        places = (index - index.where(pauses >= SHORT_PAUSE, 0).cummax(0).values) % BLOCK
        owners = (places == 0).cumsum(0) - 1

        def moments(values: Tensor, weights: Tensor) -> Tensor:
            padded = values.new_zeros(int(owners[-1]) + 1, BLOCK, values.shape[1] + 1)
            padded[owners, places] = pad(values, (1, 0), value=1.0) * weights.sqrt()[:, None]
            return padded.mT @ padded / prior.frames_per_observation

        plain = moments(whitened(frames[spoken, 1:]), torch.ones_like(weights))
        return cls(moments(features, weights), plain, pauses[places == 0].double(), prior), owners

    def __len__(self) -> int:
        return len(self.pauses)

    def under(self, prior: VoicePrior) -> "Blocks":
        scale = self.prior.frames_per_observation / prior.frames_per_observation
        return Blocks(scale * self.moments, scale * self.plain_moments, self.pauses, prior)

    def take(self, positions: Tensor) -> "Blocks":
        """What is skipped counts as a pause."""
        pauses = self.pauses[positions] + BLOCK * pauses_before(positions)
        return Blocks(self.moments[positions], self.plain_moments[positions], pauses, self.prior)

    def are_copies(self, positions: Tensor) -> Tensor:
        """Which of some blocks (k,) repeat the sound of an earlier one, as in a loop, and so are no new evidence."""
        runs = pad(self.plain_moments[:, 0, 1:], (0, 0, 2, 2)).unfold(0, 5, 1)  # of half a second
        runs = normalize(runs[positions].flatten(1), dim=1)
        return ((runs @ runs.T).tril(-5) > SAME_SOUND).any(1)

    def switch_costs(self, voices: int) -> Tensor:
        """(blocks,). A change is likelier the longer the pause, and may be to any other voice."""
        in_speech = (1 + torch.log1p(PAUSE_ODDS / (1 + self.pauses / PAUSE_SCALE))) / (1 + math.log1p(PAUSE_ODDS))
        return self.prior.switch_cost * in_speech + math.log(max(voices - 1, 1))

    def totals(self, labels: Tensor, voices: int) -> Tensor:
        """Labellings (k, blocks) -> each voice's moments (k, voices, 1 + d, 1 + d)."""
        sums = one_hot(labels, voices).mT.double() @ self.moments.flatten(1)
        return sums.unflatten(-1, self.moments.shape[1:])

    def log_posterior(self, labels: Tensor, voices: int) -> Tensor:
        """(k, blocks) -> (k,)."""
        costs = self.switch_costs(voices)[1:]
        switches = (labels.diff() != 0).double() @ costs + ((voices - 1) * (-costs).exp()).log1p().sum()
        return Voices(self.totals(labels, voices), self.prior).log_evidence - switches - self.prior.voice_cost * voices

    def log_likelihoods(self, totals: Tensor) -> Tensor:
        """Of each block under each voice, from their `totals`: (k, blocks, voices)."""
        return (Voices(totals, self.prior).quadratic_forms().flatten(-2) @ self.moments.flatten(1).T).mT / -2

    def distinctness(self, labels: Tensor) -> float:
        """The log Bayes factor, for each observation, of the two most alike voices against one. Labels (blocks,).

        The search flatters the features that it chose the labels on, so the plain cepstra have an equal say.
        """
        if not labels.any():
            return math.inf
        pairs = torch.combinations(torch.arange(int(labels.max()) + 1, device=labels.device))
        views = self, replace(self, moments=self.plain_moments)
        return float(torch.stack([view._apartness(labels, pairs) for view in views]).mean(0).min())

    def _apartness(self, labels: Tensor, pairs: Tensor) -> Tensor:
        """(pairs, 2) -> (pairs,)."""
        voices = int(labels.max()) + 1
        totals = self.totals(labels[None], voices)[0]
        pairs = pairs.gather(1, totals[pairs, 0, 0].argsort(1))  # the smaller first
        counts, most = totals[pairs, 0, 0], JUDGED_FRAMES / self.prior.frames_per_observation
        smaller = counts[:, 0].clamp_max(most / 2)
        judged = torch.column_stack([smaller, counts[:, 1].minimum(most - smaller)])
        apart = totals[pairs] * (judged / counts)[..., None, None]
        gains = Voices(apart, self.prior).log_evidence - Voices(apart.sum(1, keepdim=True), self.prior).log_evidence
        costs = totals.new_zeros(voices, voices)
        costs.index_put_((labels[:-1], labels[1:]), self.switch_costs(2)[1:], accumulate=True)
        gains -= (costs + costs.T)[pairs[:, 0], pairs[:, 1]] * smaller / counts[:, 0]
        return gains / judged.sum(1)


class Voices:
    """Their posterior, from their moments (k, voices, 1 + d, 1 + d)."""

    def __init__(self, totals: Tensor, prior: VoicePrior) -> None:
        counts, sums = totals[..., 0, 0], totals[..., 0, 1:]
        self.means = sums / (counts + prior.mean_strength)[..., None]
        scatters = totals[..., 1:, 1:] - self.means[..., None] * sums[..., None, :]
        separate, of_own = _inverse_wishart(counts, scatters, prior.covariance_strength)
        pooled = counts.sum(1, keepdim=True), scatters.sum(1, keepdim=True)
        shared, of_shared = _inverse_wishart(*pooled, prior.covariance_strength)
        of_means = -sums.shape[-1] / 2 * (counts / prior.mean_strength).log1p().sum(1)
        self.log_evidence = of_own.logaddexp(of_shared) - math.log(2) + of_means  # (k,)
        self.covariances = separate.where((of_own > of_shared)[:, None, None, None], shared)

    def quadratic_forms(self) -> Tensor:
        """Q, such that z'Qz is -2 times the log density of z = [1, features], up to a constant."""
        factors = torch.linalg.cholesky(self.covariances)
        identity = torch.eye(factors.shape[-1], dtype=factors.dtype, device=factors.device).expand_as(factors)
        roots = torch.linalg.solve_triangular(factors, torch.cat([-self.means[..., None], identity], -1), upper=False)
        forms = roots.mT @ roots
        forms[..., 0, 0] += 2 * factors.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        return forms


def _inverse_wishart(counts: Tensor, scatters: Tensor, strength: float) -> tuple[Tensor, Tensor]:
    """(k, v), (k, v, d, d) -> the posterior means (k, v, d, d) under a prior mean of I, and the log evidence (k,)."""
    size = scatters.shape[-1]
    scales = scatters + strength * torch.eye(size, dtype=scatters.dtype, device=scatters.device)
    before = counts.new_tensor(strength + size + 1)
    after = before + counts
    logs = (after / 2).mvlgamma(size) - after / 2 * scales.logdet()
    logs -= (before / 2).mvlgamma(size) - before / 2 * size * math.log(strength)
    return scales / (strength + counts)[..., None, None], logs.sum(1)
