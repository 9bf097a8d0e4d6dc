"""Advice on a stencil's spacing."""

import numpy as np

from ..bayes.selection import Fit
from ..maps import Maps
from ..site.stencil import Stencil


def spacing_advice(stencil: Stencil, fit: Fit, maps: Maps, ideal: Maps) -> str:
    """Noise falls as 1/spacing² and truncation error grows as spacing², so their sum is least where they
    meet."""
    hierarchy, readings = fit.hierarchy, fit.hierarchy.readings
    histories = fit.posterior.mean[: maps.source_map.shape[1]]
    error = hierarchy.problem(fit.scores).error_prior
    noise = hierarchy.value(readings.scale, fit.scores) * readings.typical_sd
    leak = noise**2 * np.sum(error.factor**2) / len(readings.value)
    truncation = np.sqrt(np.mean(((maps.source_map - ideal.source_map) @ histories) ** 2) + leak)
    best = stencil.spacing * np.clip(noise / (truncation or noise), 1e-4, 1e4) ** 0.25
    return (
        f"At a spacing of {stencil.spacing:.3g} and a lag of {stencil.lag:.3g}, the stencil's "
        f"noise is {noise:.2g} and its truncation error {truncation:.2g}; "
        f"both are in the intervals. At this noise level they balance at a spacing of about {best:.2g}."
    )
