"""The values that a run conditions on: measured or synthetic, and combined where sensors form stencils."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sparse

from ..arrays import Array
from ..maps import Maps
from ..site import Site
from .model import Model


@dataclass(frozen=True)
class Observations:
    """`covariance` is the noise's, or only its shape unless `noise_stated`. `line` is each value's row in
    its file."""

    values: Array
    covariance: Any
    noise_stated: bool
    true_error: Array
    line: Array | None = None

    def combined(self, weights: Any) -> "Observations":
        return Observations(
            weights @ self.values,
            weights @ self.covariance @ weights.T,
            self.noise_stated,
            weights @ self.true_error,
        )


def observe(site: Site, true_maps: Maps | None, true_error: Array) -> Observations:
    """The measured readings, or else synthetic ones from `true_maps`, with noise only if its size is
    stated."""
    case, count = site.case, len(site.rows) - site.predicted
    sd: Any = site.measured.sd if site.measured and site.measured.sd is not None else case.readings.noise_sd
    if true_maps is None:
        assert site.measured is not None
        values, line = site.measured.value, site.measured.line
    else:
        background = case.readings.background if isinstance(case.readings.background, int | float) else 0
        clean = (
            true_maps.source_map @ site.truth()
            + true_maps.offset
            + background * true_maps.background
            + true_error
        )[:count]
        if case.readings.relative_noise and not (sd := case.readings.relative_noise * abs(np.median(clean))):
            raise case.refuse("readings.relative_noise", "the median reading is zero. Use noise_sd.")
        added = sd if case.readings.noise_sd or case.readings.relative_noise else 0.0
        values, line = (
            clean + added * np.random.default_rng([case.inference.seed, 2]).standard_normal(count),
            None,
        )
    variances = np.broadcast_to(1.0 if sd is None else np.square(sd), count)
    return Observations(
        values, sparse.diags_array(variances, format="csr"), sd is not None, true_error[:count], line
    )


def stencil_weights(model: Model) -> tuple[Any, Array]:
    """The matrix that turns a cluster's readings into the operator's, and the row of each one's centre."""
    site = model.site
    assert site.stencil is not None and site.case.transport is not None
    centres = site.stencil.members[:, 0]
    return site.stencil.weights(
        model.velocity_at_sites[site.rows.site[centres]], site.case.transport, len(site.rows)
    ), centres


def mesh_error_of(model: Model, maps: Maps) -> Array | None:
    """What one degree more changes in the readings, as a matrix on the histories followed by a one."""
    finer, size = model.finer_readings(), maps.source_map.shape[1]
    if finer is None:
        return None
    return np.column_stack([finer[:, :size] - maps.source_map, finer[:, size:].sum(1) - maps.offset])
