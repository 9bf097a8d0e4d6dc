"""All that is asked of CHOLMOD, through scikit-sparse.

In its release 0.5.0 a factor is never freed while it caches a view of itself, so those caches are cleared.
"""

from collections.abc import Callable
from typing import Any

import scipy.sparse as sparse

from ..arrays import Array
from ..errors import not_installed

try:
    from sksparse.cholmod import CholeskyFactor, cho_factor
except ImportError:
    raise not_installed("Solving needs scikit-sparse 0.5.") from None


def cholesky_solver(matrix: Any) -> Callable[[Array], Array]:
    """B ↦ A⁻¹B for a symmetric positive definite A, with B of shape (unknowns, right-hand sides)."""
    return cho_factor(sparse.csc_array(matrix), lower=True).solve


def cholesky_factor(matrix: Any) -> tuple[Any, Array]:
    """(L, p) with LLᵀ = A[p][:, p]. L keeps every entry of its pattern, even one that is zero."""
    cholesky = cho_factor(sparse.csc_array(matrix), lower=True)
    lower, order = cholesky.factor, cholesky.get_perm()
    cholesky._clear_cache()
    return lower, order


def fill_reducing_order(matrix: Any) -> Array:
    """An order of elimination for a symmetric pattern, which keeps each subtree together."""
    analysis = CholeskyFactor(sparse.csc_array(matrix), supernodal_mode="supernodal")
    order = analysis.get_perm()
    analysis._clear_cache()
    return order
