"""Gaussian noise, as the map that makes it standard normal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sparse

from ..arrays import Array
from .gaussian import ROWS_AT_ONCE, absorb


@dataclass(frozen=True)
class Noise:
    """Noise e for which `mixing @ e` has the Cholesky factor `bands`, in LAPACK's lower banded storage.

    `mixing` is sparse and unit lower triangular, or None for the identity. Independent noise has one band, so
    its cost is linear in the readings.
    """

    bands: Array
    mixing: Any = None

    @staticmethod
    def of(noise: Any, count: int) -> "Noise":
        """From one sd, an sd per reading, or a dense or sparse covariance matrix."""
        if isinstance(noise, Noise):
            return noise
        if np.shape(noise) not in ((), (1,), (count,), (count, count)):
            raise ValueError(f"Noise of shape {np.shape(noise)} does not fit {count} readings.")
        if sparse.issparse(noise) or np.ndim(noise) == 2:
            given: Any = noise if sparse.issparse(noise) else np.asarray(noise, dtype=float)
            matrix = sparse.csr_array(given)
            if abs(matrix - matrix.T).max() > 1e-8 * abs(matrix).max():
                raise ValueError("The noise's covariance must be symmetric.")
            return Noise.correlated(noise)
        sd = np.broadcast_to(np.asarray(noise, dtype=float), count)
        if not (np.isfinite(sd) & (sd > 0)).all():
            raise ValueError("The noise's sd must be positive and finite.")
        return Noise(sd[None])

    @staticmethod
    def correlated(covariance: Any, mixing: Any = None) -> "Noise":
        lower = sparse.tril(sparse.coo_array(covariance))
        bands = np.zeros((1 + (lower.row - lower.col).max(initial=0), lower.shape[0]))
        np.add.at(bands, (lower.row - lower.col, lower.col), lower.data)
        try:
            return Noise(scipy.linalg.cholesky_banded(bands, lower=True), mixing)
        except np.linalg.LinAlgError:
            raise ValueError("The noise's covariance must be positive definite.") from None

    @property
    def log_normaliser(self) -> float:
        """The logarithm of the density at zero."""
        return float(-np.log(self.bands[0]).sum() - self.bands.shape[1] * np.log(2 * np.pi) / 2)

    @property
    def is_independent(self) -> bool:
        return len(self.bands) == 1 and self.mixing is None

    @property
    def _root(self) -> Any:
        count = self.bands.shape[1]
        return sparse.dia_array((self.bands, -np.arange(len(self.bands))), shape=(count, count))

    def widened(self, sd: Array) -> "Noise":
        """This noise plus independent noise with an sd per reading."""
        if self.is_independent:
            return Noise(np.hypot(self.bands, sd))
        root, added = sparse.csr_array(self._root), sparse.diags_array(sd)
        if self.mixing is not None:
            added = self.mixing @ added
        return Noise.correlated(root @ root.T + added @ added.T, self.mixing)

    def whiten(self, values: Array) -> Array:
        """Σ^(−1/2) values, for a vector or a matrix with one row per reading."""
        mixed = values if self.mixing is None else self.mixing @ values
        if len(self.bands) == 1 or not mixed.size:
            return (mixed.T / self.bands[0]).T
        return scipy.linalg.lapack.dtbtrs(self.bands, mixed.reshape(len(mixed), -1), uplo="L")[0].reshape(
            mixed.shape
        )

    def reduce(self, *blocks: Array) -> Array:
        """The blocks side by side, whitened, in no more rows than columns and with the same inner products.

        With independent noise the rows pass through in pieces, so no block is copied whole.
        """
        count = self.bands.shape[1]
        width = sum(1 if block.ndim == 1 else block.shape[1] for block in blocks)
        if count <= width:
            return self.whiten(np.column_stack(blocks))
        sd = self.bands[0]
        if not self.is_independent:
            blocks, sd = tuple(map(self.whiten, blocks)), np.ones(count)
        triangle = np.zeros((width, width))
        for start in range(0, count, ROWS_AT_ONCE):
            piece = slice(start, start + ROWS_AT_ONCE)
            triangle = absorb(triangle, np.column_stack([block[piece] for block in blocks]) / sd[piece, None])
        return triangle

    def sample(self, rng: np.random.Generator) -> Array:
        mixed = self._root @ rng.standard_normal(self.bands.shape[1])
        if self.mixing is None:
            return mixed
        from scipy.sparse.linalg import spsolve_triangular

        return spsolve_triangular(sparse.csr_array(self.mixing), mixed)
