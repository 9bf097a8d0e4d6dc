"""A site's plumes under its wind record, for any place of a source and any values of the constants."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sparse
from scipy.special import log_ndtr

from ..arrays import Array
from ..case.units import factor
from ..site import Site
from ..site.air import overlaps, windows
from ..site.weather import mixing, profile
from ..views import SEARCH, Air, View
from .plume import DISTANCES, UPWIND, path_points, plume

LEVELS = 60
TOP = 600.0  # m
LEAST_WIDTH = 0.6  # m: the jet and the wake of a real source spread it by so much
ROUGHNESS_STEP = math.log(1.5)  # between two columns
STABILITY_STEP, NEUTRAL = 0.45, 0.006  # the same for arcsinh(1 / (L · NEUTRAL))
HEIGHT_STEP = 0.005  # of a sensor's logarithm, to which it is rounded; ten times that along a sloping beam
SOURCE_STEP = 0.05  # of the logarithm of a source's width, and of its height above −5 cm, between two tables
EXTREMES = {"stability": (-2.0, 0.1), "roughness": (0.001, 0.8)}


def _lattice_place(roughness: Array, inverse_length: Array) -> Array:
    return np.column_stack(
        [np.log(roughness) / ROUGHNESS_STEP, np.arcsinh(inverse_length / NEUTRAL) / STABILITY_STEP]
    )


def columns(lowest: Array, shape: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """The levels, and the speed and the mixing between them, for a part of the lattice of columns."""
    i, j = (own.reshape(-1, 1) for own in np.indices(shape) + lowest[:, None, None])
    roughness, inverse = np.exp(i * ROUGHNESS_STEP), NEUTRAL * np.sinh(j * STABILITY_STEP)
    levels = roughness * (TOP / roughness) ** np.linspace(0, 1, LEVELS)
    middle = np.diff(levels) / np.diff(np.log(levels))  # exact for the flux through a neutral layer
    return levels, profile(middle, roughness, inverse), mixing(middle, inverse)


def fading(rates: Array, distances: Array, width: float) -> Array:
    """exp(−rate · distance) for a source with this sd along the wind: (columns, modes, distances)."""
    rates = np.minimum(rates, 1e3 / width)[..., None]
    return np.exp(rates * (rates * width**2 / 2 - distances) + log_ndtr(distances / width - rates * width))


def crosswind_integrals(levels: Array, shapes: Array, fades: Array, source: float, heights: Array) -> Array:
    """(columns, heights, distances), for a source at one height."""
    heights = np.r_[source, heights].clip(levels[:, :1], levels[:, -1:])
    column, below = np.arange(len(levels))[:, None], (levels[:, None, 1:-1] < heights[..., None]).sum(2)
    share = ((heights - levels[column, below]) / np.diff(levels)[column, below])[..., None]
    modes = (1 - share) * shapes[column, below] + share * shapes[column, below + 1]
    return np.maximum((modes[:, :1] * modes[:, 1:]) @ fades, 0)


class SurfaceLayer:
    """The `views.Plumes` of a site. `solve` gives the `vertical_modes` of columns."""

    def __init__(self, site: Site, solve: Callable[[Array, Array, Array], tuple[Array, Array]]) -> None:
        assert site.weather is not None
        self.site, self.case, self.metre = site, site.case.nominal(), site.case.metre
        self._sought = self.case.search and self.case.search.source
        weather = site.weather.take(~site.weather.calm)
        shares = overlaps(*windows(site), weather.start, weather.end).tocoo()
        used, period = np.unique(shares.col, return_inverse=True)
        self.weather = weather.take(used)
        self.unmeasured = self.weather.unmeasured
        # Readings share the work for each pair of a sensor and a period.
        keys, pair = np.unique(period * len(site.sites) + site.rows.site[shares.row], return_inverse=True)
        self._pairs = np.column_stack(np.divmod(keys, len(site.sites))[::-1])
        weights = shares.data / shares.sum(1)[shares.row]
        self._mean = sparse.csr_array((weights, (shares.row, pair)), shape=(len(site.rows), len(keys)))
        self._ends = self.metre * site.sites.start, self.metre * site.sites.end
        low, high = np.sort(np.log([own[:, 2] for own in self._ends]), axis=0) / HEIGHT_STEP
        along = [np.arange(*pair, 10) for pair in zip(low, high, strict=True)]
        self._heights = np.exp(HEIGHT_STEP * np.unique(np.round(np.concatenate([high, *along]))))
        self._farthest = 3 * self.metre * float(np.linalg.norm(site.mesh.extent))
        self._factor = self._per_kilogram()
        self._averages = {name: self._average(name) for name in (*site.unknown_sources, SEARCH)}
        self._solve(solve)
        # Most moves of a chain leave most of the work as it was.
        self._fades, self._between = (
            functools.lru_cache(maxsize=8)(own) for own in (self._fade, self._interpolate)
        )
        self._table, self._usual, self._gains = (
            functools.lru_cache(maxsize=48)(own) for own in (self._tabulate, self._periods, self._plume)
        )
        usual, self.displacement = self._periods(Air(), self._flow({})), LEAST_WIDTH / self.metre
        self._step = float(np.clip(Air.spread * np.quantile(usual[:, 4], 0.05), 0.02, 0.2))
        self.typical = float(np.median(usual[:, 5])) / self._farthest**2

    def _solve(self, solve: Callable[[Array, Array, Array], tuple[Array, Array]]) -> None:
        """The columns that the periods may need."""
        airs = [Air(**dict(zip(EXTREMES, own, strict=True))) for own in itertools.product(*EXTREMES.values())]
        priors = {key: own for key, own in self.site.case.uncertain().items() if key.startswith("flow.")}
        sides = [{key: prior.at(score) for key, prior in priors.items()} for score in (-3.0, 3.0)]
        places = np.vstack(
            [
                _lattice_place(*self.weather.scales(air, *self._flow(own))[1:3])
                for air in airs
                for own in sides
            ]
        )
        self._lowest = np.floor(places.min(0))
        self._shape = tuple((places.max(0) - self._lowest).astype(int) + 2)
        self._levels, speed, diffusivity = columns(self._lowest, self._shape)
        self._rates, self._shapes = solve(self._levels, speed, diffusivity)

    def _per_kilogram(self) -> Array:
        """For each period: the factor from a concentration in SI units to the case's."""
        case, weather = self.case, self.weather
        volume = np.full(len(weather.start), self.metre**3 / self.site.clock.seconds)
        if not (case.units and factor(case.units.labels["concentration"], "ppm")):
            return volume
        thinner = np.nan_to_num(weather.temperature / case.units.temperature, nan=1.0)
        return volume * thinner * np.nan_to_num(case.units.pressure / weather.pressure, nan=1.0)

    def _average(self, name: str) -> Any:
        """From a history to its mean over each reading. A node's value is the mean over its share of the run,
        and is released in the part of that in which the source is on."""
        site, nodes = self.site, self.site.clock.nodes
        source, key = (self.case.search, "search") if name == SEARCH else (self.case.sources[name], name)
        edges = np.r_[nodes[0], (nodes[1:] + nodes[:-1]) / 2, nodes[-1]]
        periods = site.clock.periods(source.on, key) if source and source.on else nodes[None, [0, -1]]
        cuts = np.union1d(edges, periods.clip(nodes[0], nodes[-1]))
        middle = (cuts[1:] + cuts[:-1]) / 2
        on, node = periods.ravel().searchsorted(middle) % 2, edges.searchsorted(middle) - 1
        share = np.bincount(node, on * np.diff(cuts), len(nodes)) / np.diff(edges)
        pieces = sparse.csr_array(
            (on / np.maximum(share[node], 1e-300), (np.arange(len(node)), node)),
            shape=(len(node), len(nodes)),
        )
        return overlaps(*windows(site), cuts[:-1], cuts[1:]) @ pieces

    @functools.cached_property
    def _known_rates(self) -> dict[str, Array]:
        """Each known source's mean rate during each reading."""
        start, end = windows(self.site)
        times = start[:, None] + (end - start)[:, None] * (np.arange(16) + 0.5) / 16
        names = [name for name, source in self.case.sources.items() if source.known is not None]
        doses = {name: self.site.doses[f"sources.{name}.known"] for name in names}
        return {name: np.interp(times, dose.times, dose.values).mean(1) for name, dose in doses.items()}

    def _fade(self, length: float) -> Array:
        reach = self._farthest + 3 * UPWIND * length
        return fading(self._rates, reach * np.linspace(0, 1, DISTANCES) ** 4 - UPWIND * length, length)

    def _tabulate(self, level: int, length: float) -> Array:
        height = 0.05 * math.expm1(SOURCE_STEP * level)
        table = crosswind_integrals(self._levels, self._shapes, self._fades(length), height, self._heights)
        return table.reshape(*self._shape, *table.shape[1:])

    def _interpolate(self, height: float, length: float) -> Array:
        level, share = divmod(math.log1p(height / 0.05) / SOURCE_STEP, 1)
        return (1 - share) * self._table(int(level), length) + share * self._table(int(level) + 1, length)

    def _flow(self, numbers: dict[str, float]) -> tuple[Any, ...]:
        scale, height, roughness = (
            numbers.get(f"flow.{key}", getattr(self.case.flow, key))
            for key in ("scale", "height", "roughness")
        )
        return scale, self.metre * height, roughness and self.metre * roughness

    def _periods(self, air: Air, flow: tuple[Any, ...]) -> Array:
        """The rows that `plume` takes, with the vane's own heading and sd."""
        friction, roughness, inverse, sd_theta = self.weather.scales(air, *flow)
        place = (_lattice_place(roughness, inverse) - self._lowest).clip(0, np.array(self._shape) - 1.00001)
        heading = self.weather.heading
        return np.column_stack([place, np.sin(heading), np.cos(heading), sd_theta, self._factor / friction])

    def _plume(self, air: Air, flow: tuple[Any, ...], place: tuple[float, ...], width: float) -> Array:
        """Each reading of a rate of one, and its sway: (2, rows)."""
        periods = self._usual(Air(stability=air.stability, roughness=air.roughness), flow).copy()
        sin, cos = math.sin(math.radians(air.direction)), math.cos(math.radians(air.direction))
        periods[:, 2:5] = periods[:, 2:5] @ [[cos, -sin, 0], [sin, cos, 0], [0, 0, air.spread]]
        path = path_points(*self._ends, np.array(place), width, self._step, self._heights)
        length = LEAST_WIDTH * math.exp(SOURCE_STEP * round(math.log(width / LEAST_WIDTH) / SOURCE_STEP))
        table, reach = self._between(place[2], length), self._farthest + 3 * UPWIND * length
        found = plume(
            table, periods, self._pairs, path, width, UPWIND * length / reach, 1 / (air.schmidt * reach)
        )
        return (self._mean @ found).T.copy()

    def under(
        self, air: Air, numbers: dict[str, float]
    ) -> tuple[Array, Array, Callable[[str, Array | None], View | None]]:
        case, shape = self.case, (replace(air, speed=1.0), self._flow(numbers))

        def view(name: str, place: Array | None) -> View | None:
            source: Any = self._sought if name == SEARCH else case.sources[name]
            key = f"sources.{name}."
            if place is None:
                place = np.array([numbers.get(f"{key}centre[{at}]", source.centre[at]) for at in range(3)])
            if place[2] < 0:
                return None
            width = max(self.metre * numbers.get(key + "width", source.width), LEAST_WIDTH)
            strength = (
                case.strength(source) * numbers.get(key + "strength", source.strength) / source.strength
            )
            gain, sway = (
                strength / air.speed * self._gains(*shape, tuple((self.metre * place).tolist()), width)
            )
            return View(self._averages.get(name), gain, sway)

        offset, sway = np.zeros((2, len(self.site.rows)))
        for name, rates in self._known_rates.items():
            if (own := view(name, None)) is not None:
                offset, sway = offset + own.gain * rates, sway + own.sway * rates
        return offset, sway, view
