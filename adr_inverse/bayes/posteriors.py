"""The paper's five posteriors for data = forward @ θ + model error + noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from ..arrays import Array
from .gaussian import Gaussian, Posterior, absorb, condition
from .noise import Noise


@dataclass(frozen=True)
class Problem:
    """A linear Gaussian inverse problem with model error.

    `forward` is (readings, unknowns). `noise` is one sd, an sd per reading, or a covariance matrix. `error`
    is the prior of the model error as the readings see it, and `true_error` its value there, if known.
    """

    forward: Array
    data: Array
    prior: Gaussian
    noise: Any
    error: Gaussian | None = None
    true_error: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "forward", np.asarray(self.forward, dtype=float))
        object.__setattr__(self, "data", np.asarray(self.data, dtype=float))
        shape = (len(self.data), self.prior.size)
        if self.forward.shape != shape or (self.error is not None and self.error.size != shape[0]):
            raise ValueError(
                f"For this data and prior, forward must be {shape} and the error must have size {shape[0]}."
            )
        if not np.isfinite(self.data).all():
            raise ValueError("The data must be finite. Drop the missing readings.")
        if not np.isfinite(self.forward.sum()):
            raise ValueError("The forward map must be finite.")
        if self.true_error is not None:
            object.__setattr__(self, "true_error", np.asarray(self.true_error, dtype=float))
            if np.shape(self.true_error) != shape[:1]:
                raise ValueError(f"The true error must have size {shape[0]}, as the data has.")

    @cached_property
    def whitener(self) -> Noise:
        return Noise.of(self.noise, len(self.data))

    @property
    def error_prior(self) -> Gaussian:
        """`error`, or none at all as a Gaussian."""
        return self.error or Gaussian(np.zeros(len(self.data)), np.zeros((len(self.data), 0)))


@dataclass(frozen=True)
class JointPosterior(Posterior):
    """The posterior of θ followed by z. The model error is `error_prior.mean + error_prior.factor @ z`."""

    error_prior: Gaussian

    @property
    def unknowns(self) -> Posterior:
        count = self.size - self.error_prior.factor.shape[1]
        return Posterior(self.mean[:count], self.factor[:count], self.log_evidence)

    @property
    def scores(self) -> Gaussian:
        return self.marginal(slice(self.unknowns.size, None))

    @property
    def error(self) -> Gaussian:
        """The model error as the readings see it."""
        return self.scores.predict(self.error_prior.factor, self.error_prior.mean)


def _shifted(problem: Problem, shift: Array | float) -> Posterior:
    noise = problem.whitener
    rows = noise.reduce(problem.forward, problem.data - shift)
    return condition(problem.prior, rows[:, :-1], rows[:, -1], noise.log_normaliser)


def approximate(problem: Problem) -> Posterior:
    """(2.4): the model error is ignored."""
    return _shifted(problem, 0.0)


def best(problem: Problem) -> Posterior:
    """(2.2): the model error is known."""
    if problem.true_error is None:
        raise ValueError("The best posterior needs the problem's true_error.")
    return _shifted(problem, problem.true_error)


def enhanced(problem: Problem) -> Posterior:
    """(2.6): the model error joins the noise, whose covariance becomes Σ + E Eᵀ."""
    error, noise = problem.error_prior, problem.whitener
    rank = error.factor.shape[1]
    rows = noise.reduce(error.factor, problem.forward, problem.data - error.mean)
    root = absorb(np.eye(len(rows)), rows[:, :rank].T)
    white = scipy.linalg.solve_triangular(root, rows[:, rank:], trans="T")
    return condition(
        problem.prior,
        white[:, :-1],
        white[:, -1],
        noise.log_normaliser - np.log(np.abs(root.diagonal())).sum(),
    )


def joint(problem: Problem) -> JointPosterior:
    """(2.12): θ and the model error are inferred together."""
    error, noise = problem.error_prior, problem.whitener
    prior = Gaussian.independent(problem.prior, Gaussian.standard(error.factor.shape[1]))
    rows = noise.reduce(problem.forward, error.factor, problem.data - error.mean)
    both = condition(prior, rows[:, :-1], rows[:, -1], noise.log_normaliser)
    return JointPosterior(both.mean, both.factor, both.log_evidence, error)


def marginal(problem: Problem) -> Posterior:
    """(2.18): the joint posterior with the model error integrated out."""
    return joint(problem).unknowns
