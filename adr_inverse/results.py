"""What the jobs return. Tables are data frames; `lower` and `upper` bound the central 95%."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from .arrays import Array
from .case.clock import Clock
from .case.inputs import Sites
from .meshing.mesh import Mesh

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Scene:
    """The site, for drawing. `velocity` is at the mesh's vertices, averaged over the run if it changes.

    `sources` holds the user's coordinates of each source's centre, or of points along its boundary or region.
    """

    mesh: Mesh
    velocity: Array
    sensors: Sites
    sources: dict[str, Array]
    units: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Fields:
    """Values at the mesh's vertices: `changing` holds (times, vertices) arrays, and `steady` the rest."""

    times: Array
    changing: dict[str, Array]
    steady: dict[str, Array]


@dataclass(frozen=True)
class Simulation:
    """`readings`: sensor, time, value. `stencil`, in the same form, holds a cluster's combined readings."""

    readings: pd.DataFrame
    scene: Scene
    fields: Fields | None
    warnings: list[str]
    stencil: pd.DataFrame | None = None
    mass_budget: pd.DataFrame | None = None


@dataclass(frozen=True)
class Results:
    """The answer of a run. What names no method belongs to the first one."""

    title: str
    clock: Clock
    sources: pd.DataFrame
    """method, source, time, mean, sd, lower, upper, and truth if there is one. Empty without unknown
    sources."""
    totals: pd.DataFrame
    """method, source, mean, sd, lower, upper, truth, limit, exceedance (its probability), probability (that
    anything was released), period (start, stop), budget (shares of the variance by cause, for the first
    method). NaN or None where there is none."""
    rates: pd.DataFrame
    """The mean rate while on: source, mean, sd, lower, upper."""
    timing: pd.DataFrame
    """If there was a release: source, event ("start" or "stop"), mean, sd, lower, upper."""
    methods: pd.DataFrame
    """method, log_evidence, and against the truth error and coverage; NaN where there is none."""
    parameters: pd.DataFrame
    """The uncertain physical numbers: key, mean, sd, lower, upper, r_hat, ess."""
    estimates: pd.DataFrame
    """What the case left out, such as the noise level: key, mean, sd, lower, upper."""
    fit: pd.DataFrame
    """sensor, time, value, fitted, sd (of the noise), residual (in units of that sd), censored if any
    value is the limit of a non-detect, and under a wind its direction."""
    outliers: pd.DataFrame
    """row (in the file), sensor, time, value, residual, probability."""
    sensors: pd.DataFrame
    """sensor, readings, rms (in noise units), correlation (of neighbouring residuals), left_out (the rms
    error of predicting this sensor from the others, as a multiple of the error expected)."""
    unconstrained: dict[str, list[tuple[float, float]]]
    """For each source, the periods about which the readings say little."""
    warnings: list[str]
    notes: list[str]
    """Findings that need no action."""
    samples: dict[str, Array]
    """Posterior draws of each source's history: (chains, draws, nodes)."""
    total_samples: dict[str, Array]
    """The same draws' totals: (chains, draws)."""
    parameter_samples: dict[str, Array]
    """Draws of each uncertain number: (chains, draws)."""
    provenance: dict[str, Any]
    """seed, versions, input_hashes."""
    diagnostics: dict[str, Any] = field(default_factory=dict)
    """Plain numbers, by name, for summary.json."""
    units: dict[str, str] = field(default_factory=dict)
    """With [units]: the unit of each kind of quantity. Every table of numbers then has a `unit` column."""
    scene: Scene | None = None
    fields: Fields | None = None
    mass_budget: pd.DataFrame | None = None
    """Of each source's mean history and each known input, at the end of the run: source, released, stored,
    decayed, gone_out, residual."""
    masses: pd.DataFrame | None = None
    """The inlets' totals as masses: source, mean, sd, lower, upper."""
    predictions: pd.DataFrame | None = None
    """sensor, time, mean, sd, lower, upper."""
    initial: pd.DataFrame | None = None
    """x[, y[, z]], mean, sd, prior_sd at every unknown; the mesh's vertices come first, in its order."""
    initial_samples: Array | None = None
    spectrum: Array | None = None
    """The initial state's signal-to-noise variance ratios, largest first."""
    location: pd.DataFrame | None = None
    """Boxes that tile where a source may be: source, x[, y[, z]] (centre), dx[, dy[, dz]] (size),
    probability, in_region (whether it belongs to the smallest 95% region). A coordinate that is known has
    size zero."""
    found: pd.DataFrame | None = None
    """A search's sources, by falling probability: source, probability, x[, y[, z]]. Their rows in `sources`,
    `totals`, `rates`, `timing` and `location` are given that they are there. In `samples` they are zero in
    the draws that lack them."""
    place_samples: dict[str, Array] = field(default_factory=dict)
    """Draws of each found source's place, or NaN: (chains, draws, axes)."""
    count_samples: Array | None = None
    search_map: pd.DataFrame | None = None
    """The cells of a search's box: x[, y[, z]], dx[, dy[, dz]], sources (how many are expected in it), and
    smallest_rate (of a constant leak there that would have shown)."""
    wind: pd.DataFrame | None = None
    """A surface layer's periods: time (their end), speed (in m/s), direction (where it comes from), calm."""
    trade_off: pd.DataFrame | None = None
    """For `projected`: directions, bias, sd, information_lost, chosen."""

    @property
    def count(self) -> Array | None:
        """The probabilities that a search's box holds 0, 1, 2 … sources that the sensors can see."""
        draws = self.count_samples
        return None if draws is None else np.bincount(draws.ravel(), minlength=2) / draws.size

    def total(self, source: str) -> "pd.Series[Any]":
        """The time integral of one source's history, over its `period`."""
        return self.totals[self.totals["source"] == source].iloc[0]


@dataclass(frozen=True)
class Layout:
    """The answer of a design. `scene.sensors` are the sensors already in place."""

    title: str
    criterion: str
    """What was minimised, in words."""
    sensors: pd.DataFrame
    """The chosen sites in order of gain: sensor, x[, y[, z]][, x2, y2, z2], cost."""
    values: Array
    """The criterion before any is added, and after each."""
    candidates: pd.DataFrame
    scene: Scene
    warnings: list[str]
    notes: list[str]
    search_map: pd.DataFrame | None = None
    """For "detection": the cells of the search's box, with their smallest_rate, as in `Results`."""


@dataclass(frozen=True)
class Study:
    """The paper's study. `runs` is keyed "basic-0.1", "basic-0.02", "pde-0.1" and "pde-0.02"."""

    runs: dict[str, Results]
    states: list[Fields]
    """`changing["concentration"]` from two initial states; the last is the one behind the readings."""
    prior: tuple[float, float]
    """The amplitude's prior mean and sd."""
    signals: pd.DataFrame
    """quantity, ours, paper."""
    posteriors: pd.DataFrame
    """operator, noise, method, error, coverage, divergence (KL from the best), log10_bound."""
    operators: pd.DataFrame
    """At one physical sensor noise: operator, error, coverage, band_width."""
    operator_histories: pd.DataFrame
    """For those: operator, time, mean, lower, upper, truth."""
