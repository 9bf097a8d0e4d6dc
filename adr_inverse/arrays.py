"""Array types, and the low-rank form in which large matrices cross the layers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


@dataclass(frozen=True)
class Factored:
    """The `rows` of a wide matrix, as `coefficients @ basis`: (rows, rank) times (rank, mesh size)."""

    rows: Array
    coefficients: Array
    basis: Array


def apply_factored(blocks: list[Factored], count: int, vectors: Array) -> Array:
    """The matrix of `count` rows that `blocks` make up, times each of `vectors`: (count, vectors)."""
    product = np.zeros((count, len(vectors)))
    for block in blocks:
        product[block.rows] += block.coefficients @ (block.basis @ vectors.T)
    return product


def truncated_svd(matrix: Array, tolerance: float) -> tuple[Array, Array, Array]:
    """The SVD without the singular values at or below `tolerance` times the largest."""
    import scipy.linalg

    # NumPy's divide and conquer fails to converge on some matrices of low rank.
    left, values, right = scipy.linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")
    keep = values > tolerance * values.max(initial=0)
    return left[:, keep], values[keep], right[keep]


def leading_directions(factor: Array, tolerance: float) -> Array:
    """The right singular vectors of `factor` above `tolerance` times the largest, with signs that do not
    depend on how it was rotated."""
    values, vectors = np.linalg.eigh(factor.T @ factor)
    vectors = vectors[:, np.flatnonzero(values > tolerance**2 * values.max(initial=0))[::-1]]
    return vectors * np.sign(np.cos(np.arange(len(factor))) @ factor @ vectors)


def groups(labels: Array) -> dict[Any, Array]:
    """The positions of each distinct label, in sorted order of the labels."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=False))


def rms(values: Any) -> float:
    return float(np.sqrt(np.mean(np.square(values)))) if len(values) else 0.0


def trapezoid_weights(nodes: Array) -> Array:
    """Weights that integrate a piecewise linear function from its nodal values."""
    padded = np.concatenate([nodes[:1], nodes, nodes[-1:]])
    return (padded[2:] - padded[:-2]) / 2
