"""Assimilate readings batch by batch."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from .gaussian import Gaussian, condition
from .posteriors import JointPosterior, Problem


def assimilate(problem: Problem, batches: int | Sequence[ArrayLike]) -> Iterator[JointPosterior]:
    """The joint posterior after each batch, with the evidence of all readings so far.

    `batches` is a number of nearly equal consecutive batches, or the row numbers of each. The state holds θ
    and the error's scores, because all batches share one model error. Once every reading is in, the result
    is `joint(problem)`. Correlated noise needs the readings in their order.
    """
    count, noise, error = len(problem.data), problem.whitener, problem.error_prior
    groups = _row_numbers(batches, count)
    blocks = (problem.forward, error.factor, problem.data - error.mean)
    sd = noise.bands[0]
    if not noise.is_independent:
        order = np.concatenate(groups)
        if (order != np.arange(len(order))).any():
            raise ValueError("With correlated noise, the batches must take the readings in their order.")
        # Whitening is lower triangular, so a whitened row uses no later reading.
        blocks, sd = (
            (noise.whiten(blocks[0]), noise.whiten(blocks[1]), noise.whiten(blocks[2])),
            np.ones(count),
        )

    def states() -> Iterator[JointPosterior]:
        state = Gaussian.independent(problem.prior, Gaussian.standard(error.factor.shape[1]))
        log_evidence = 0.0
        for group in groups:
            rows = np.column_stack([block[group] for block in blocks]) / sd[group, None]
            log_evidence -= np.log(np.sqrt(2 * np.pi) * noise.bands[0, group]).sum()
            state = condition(state, rows[:, :-1], rows[:, -1], log_evidence)
            log_evidence = state.log_evidence
            yield JointPosterior(state.mean, state.factor, log_evidence, error)

    return states()


def _row_numbers(batches: int | Sequence[ArrayLike], count: int) -> list[Array]:
    rows = np.arange(count)
    if isinstance(batches, int | np.integer):
        groups = np.array_split(rows, batches) if batches > 0 else []
    else:
        groups = [rows[np.asarray(batch)].ravel() if np.size(batch) else rows[:0] for batch in batches]
    if not groups:
        raise ValueError("There must be at least one batch.")
    if np.bincount(np.concatenate(groups)).max(initial=0) > 1:
        raise ValueError("A reading may be in one batch only.")
    return groups
