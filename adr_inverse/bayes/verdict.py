"""What the paper's criteria say about an observation operator, in plain sentences."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from .posteriors import Problem


@dataclass(frozen=True)
class Verdict:
    """`observed_error` is |Σ^(−1/2) δ| over all readings, or its prior rms when the true error is not known.

    `positive` tells for each method whether it meets the criterion for equalling the best posterior, and
    `negative` whether it meets the criterion for being no better than the approximate one.
    """

    observed_error: float
    per_reading: float
    positive: dict[str, bool]
    negative: dict[str, bool]
    informative: bool
    sentences: list[str]


def verdict(problem: Problem, tolerance: float = 0.1) -> Verdict:
    """Judge the readings. A criterion holds when its term is at most `tolerance` noise units.

    An observed error of t noise units keeps KL(best ‖ approximate) below t² / 2.
    """

    def size(values: Array) -> float:
        return float(np.linalg.norm(problem.whitener.whiten(values)))

    error, truth = problem.error_prior, problem.true_error
    spread = size(error.factor)
    expected = float(np.hypot(size(error.mean), spread))
    observed = expected if truth is None else size(truth)
    missed = float(np.hypot(spread if truth is None else size(truth - error.mean), spread))
    per_reading = observed / float(np.sqrt(max(len(problem.data), 1)))
    # One direction of the prior nearly always settles this, and saves a product of two large matrices.
    factor = problem.prior.factor
    probe = factor.sum(axis=1) / np.sqrt(max(factor.shape[1], 1))
    informative = size(problem.forward @ probe) > tolerance or size(problem.forward @ factor) > tolerance

    careful = ("enhanced", "joint", "marginal")
    positive = {"approximate": observed <= tolerance} | dict.fromkeys(careful, missed <= tolerance)
    negative = dict.fromkeys(careful, expected <= tolerance)
    others = "the enhanced-noise, joint and marginal posteriors"
    if truth is None and problem.error is None:
        sentences = ["No model error is described, so every method takes the model as exact."]
    else:
        sentences = [
            f"{'The readings are expected to' if truth is None else 'The readings'} see a model error of "
            f"{observed:.3g} noise units in all, or {per_reading:.3g} per reading.",
            "The positive criterion holds for the approximate posterior: the readings hardly see the model "
            "error, so ignoring it gives the best posterior."
            if positive["approximate"]
            else "The positive criterion fails for the approximate posterior: ignoring the model error can "
            "bias the estimate without widening its bands.",
            f"The positive criterion holds for {others}: the error's prior fixes what the readings see of "
            "it, so they match the best posterior."
            if positive["enhanced"]
            else f"The positive criterion fails for {others}: the error's prior leaves {missed:.3g} noise "
            "units open, so they can differ from the best posterior.",
            f"The negative criterion holds for {others}: the readings hardly see the error's prior, so they "
            "add nothing to the approximate posterior."
            if negative["enhanced"]
            else f"The negative criterion does not hold for {others}: the readings see the error's prior, so "
            "allowing for it can change the answer.",
        ]
    if not informative:
        sentences.append("The readings hardly see the unknowns, so every posterior stays near the prior.")
    return Verdict(observed, per_reading, positive, negative, informative, sentences)
