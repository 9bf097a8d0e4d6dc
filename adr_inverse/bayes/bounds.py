"""The paper's bounds, each beside the quantity that it bounds. They overflow, so we keep logarithms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from .gaussian import Gaussian
from .misfits import Terms, linear_terms, sampled_terms
from .posteriors import Problem

# For each pair of methods, the lemma on their misfits and the proposition on their posteriors.
STATEMENTS = {
    ("best", "approximate"): ("Lemma 2.2", "Proposition 2.3"),
    ("best", "enhanced"): ("Lemma 2.4", "Proposition 2.5"),
    ("approximate", "enhanced"): ("Lemma 2.6", "Proposition 2.7"),
    ("best", "joint"): ("Lemma 2.9", "Proposition 2.10"),
    ("approximate", "joint"): ("Lemma 2.11", "Proposition 2.12"),
    ("enhanced", "joint"): ("Lemma B.1", "Proposition B.2"),
}


@dataclass(frozen=True)
class Bound:
    """The statement quantity ≤ exp(log_bound).

    `error` is the standard error of a sampled mean misfit difference. `remainder` is the chain rule's
    integral, which is what the quantity lacks of the bound.
    """

    quantity: float
    log_bound: float
    description: str
    error: float = 0.0
    remainder: float | None = None

    @property
    def bound(self) -> float:
        """Infinite when it is too large for a float."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bound))


def bounds(problem: Problem, rng: np.random.Generator, samples: int = 2000) -> dict[str, Bound]:
    """Every bound for a linear problem, by its name in the paper.

    Only the mean absolute difference of two misfits is sampled. Without `problem.true_error`, the statements
    about the best posterior are left out.
    """
    if samples < 2:
        raise ValueError("The bounds need at least 2 samples.")
    return _statements(linear_terms(problem, rng, samples))


def sampled_bounds(
    accurate: Callable[[Array], ArrayLike] | None,
    approximate: Callable[[Array], ArrayLike],
    draws: ArrayLike,
    data: ArrayLike,
    noise: Any,
    rng: np.random.Generator,
    error: Gaussian | None = None,
    error_samples: int = 200,
) -> dict[str, Bound]:
    """The same for any two functions θ → readings, from `draws` of any prior: (samples, unknowns).

    `noise` and `error` are as in `Problem`. The posteriors are the draws weighted by their likelihoods, so
    the divergences need enough draws where the posteriors lie; a warning is logged when they are few.
    """
    draws, data = np.asarray(draws, dtype=float), np.atleast_1d(np.asarray(data, dtype=float))
    if draws.ndim == 0 or min(len(draws), error_samples) < 2:
        raise ValueError("The bounds need at least 2 samples.")
    error = error or Gaussian(np.zeros(len(data)), np.zeros((len(data), 0)))
    if error.size != len(data):
        raise ValueError(f"The error must have size {len(data)}, as the data has.")
    error_draws = error.sample(rng, error_samples)
    return _statements(sampled_terms(accurate, approximate, data, noise, error, draws, error_draws))


def _log(value: float) -> float:
    return float(np.log(value)) if value else -np.inf


def _statements(terms: Terms) -> dict[str, Bound]:
    found: dict[str, Bound] = {}
    for pair in STATEMENTS:
        if pair in terms.gap:
            found |= _comparison(terms, *pair)
    for (first, second), remainder in terms.remainder.items():
        other = second if first == "marginal" else first
        lifted = ("joint", other) if first == "marginal" else (other, "joint")
        name = "Proposition 2.13" + f", {other}" * (other != "best") + ", reversed" * (first == other)
        found[name] = Bound(
            terms.divergence[first, second],
            _log(terms.divergence[lifted]),
            f"KL({first} ‖ {second}), against KL({lifted[0]} ‖ {lifted[1]})",
            remainder=float(remainder),
        )
    return found


def _comparison(terms: Terms, first: str, second: str) -> dict[str, Bound]:
    """Lemma A.2 for two misfits, and Theorem 2.1 on top of it."""
    lemma, proposition = STATEMENTS[first, second]
    pair = (first, second)
    enhanced = "enhanced" in pair
    gap, difference = float(terms.gap[pair]), terms.difference[pair]
    excess = terms.excess if enhanced else 0.0
    reach = sum(
        np.sqrt(2 * terms.misfit[name] * (1 + terms.widening * (name == "enhanced"))) for name in pair
    )
    exponent = 2 * (terms.misfit[first] + terms.misfit[second])
    divergence = float(max(terms.divergence[pair], terms.divergence[second, first]))
    both = f"the {first} and {second}"
    larger = f"the larger KL divergence between {both} posteriors"
    found = {
        lemma: Bound(
            difference.value,
            _log((gap * reach + excess) / 2),
            f"the prior mean of the absolute difference between {both} misfits",
            difference.error,
        ),
        f"{lemma}, gap": Bound(
            gap, _log(reach), f"the rms distance between {both} predictions, in noise units"
        ),
        # The printed Proposition B.2 lacks `excess`, which its proof needs.
        proposition: Bound(
            divergence, exponent + _log((max(reach, 1) if enhanced else reach) * (gap + excess)), larger
        ),
    }
    if enhanced:
        # C_E² − 1 replaces the C_E + 1 of (A.5), which fails for C_E > 2.
        found[f"{lemma}, excess"] = Bound(
            excess,
            _log(terms.widening * 2 * terms.misfit["enhanced"]),
            "the prior mean of the squared residual that the enhanced noise discounts",
        )
    theorem = "Theorem 2.1" + f", {first} and {second}" * (pair != ("best", "approximate"))
    found[theorem] = Bound(
        float(terms.divergence[pair]),
        terms.misfit[first] + difference.value + _log(2 * difference.value),
        f"KL({first} ‖ {second})",
    )
    found[f"{theorem}, symmetric"] = Bound(divergence, exponent + _log(2 * difference.value), larger)
    return found
