"""Whether a site makes sense, judged from distances and speeds before anything is solved."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..case.reader import listed
from ..meshing.locate import locate
from ..meshing.mesh import Mesh
from ..meshing.seams import components
from .site import Site

UNREACHED = 14.0  # e-folds: a millionth of the concentration at the source
INSTANT = 1e-4  # of the run, in which the site is crossed
UNRESOLVED = 0.05  # of the time between readings
MOST_POINTS = 200


def source_points(mesh: Mesh, source: Any) -> Array | None:
    """A source's centre, or points along its boundary or region, in the user's coordinates."""
    if source.centre:
        return np.array([source.centre], dtype=float)
    if not (source.boundary or source.region):
        return None
    points = (
        mesh.points[np.unique(mesh.boundaries[source.boundary])]
        if source.boundary
        else mesh.centroids[mesh.regions[source.region]]
    )
    return mesh.origin + points[:: 1 + len(points) // MOST_POINTS]


@dataclass(frozen=True)
class Journeys:
    """Transport along straight lines, at the flow's usual `speed`. `velocities` are some that it takes."""

    velocities: Array
    speed: float
    dispersion: float
    retardation: float

    @classmethod
    def of(cls, site: Site) -> "Journeys | None":
        """None for a flow that is a function."""
        case: Any = site.case.nominal()
        flow, axes, given = case.flow, np.eye(site.mesh.dimension), case.transport
        if flow.function:
            return None
        found = np.array([flow.velocity or 0 * axes[0]])
        if flow.solved:  # its course is not known yet
            found = np.vstack([axes, -axes]) * max(
                map(np.linalg.norm, [*flow.walls.values(), *flow.inlets.values()])
            )
        elif flow.path is not None:
            found = site.tables["flow"][1] if flow.changes else site.tables["flow"]
        speeds = np.linalg.norm(found := flow.scale * found, axis=1)
        found = found[np.r_[speeds.argmax(), np.arange(0, len(found), 1 + len(found) // 5000)]]
        spreading = max(given.longitudinal_dispersivity, given.transverse_dispersivity)
        return cls(
            found, float(speeds.mean()), given.diffusivity + spreading * speeds.mean(), given.retardation
        )

    def time(self, distance: Any) -> Any:
        """When a pulse peaks at that distance."""
        root = np.hypot(self.dispersion, self.speed * distance)
        return self.retardation * distance**2 / (root + self.dispersion + 1e-300)

    def faintness(self, offsets: Array, gaps: Array, duration: float) -> tuple[Array, Array]:
        """The least e-folds by which a release fades over those `gaps`: against the flow, and for lack of
        time."""
        directions = offsets / (np.linalg.norm(offsets, axis=1, keepdims=True) + 1e-300)
        along, moving = (directions @ self.velocities.T).max(1), duration / self.retardation
        left = np.maximum(gaps - 2 * np.linalg.norm(self.velocities, axis=1).max() * moving, 0)
        dispersion = self.dispersion + 1e-100
        return np.maximum(-along, 0) * gaps / dispersion, left**2 / (4 * dispersion * moving)


def judged(site: Site, job: str) -> Site:
    """With its travel times and warnings. A run that could only give nonsense is refused."""
    case, mesh, clock, journeys = site.case.nominal(), site.mesh, site.clock, Journeys.of(site)
    read = site.sites.take(np.unique(site.rows.site[: len(site.rows) - site.predicted]))
    sensors = np.vstack([read.start + share * (read.end - read.start) for share in np.linspace(0, 1, 9)])
    places = {
        name: own
        for name in site.unknown_sources
        if (own := source_points(mesh, case.sources[name])) is not None
    }
    # Readings of the operator do not travel, and a stated prior may be wide enough to show through anything.
    blind = (
        job == "run"
        and case.sensors.operator == "point"
        and not (site.case.uncertain() or case.initial.infer)
    )
    blind = (
        blind
        and len(places) == len(site.unknown_sources)
        and not any(case.sources[name].prior.sd for name in places)
    )
    warnings = _pieces(site, places, sensors, blind)
    if journeys is None or not places or job == "design":
        return replace(site, warnings=site.warnings + warnings)
    travel, upstream, late, duration = {}, np.inf, np.inf, float(np.ptp(clock.nodes))
    for name, points in places.items():
        apart = np.array([np.linalg.norm(sensors - point, axis=1) for point in points])
        distances, nearest = apart.min(0), apart.argmin(0)
        gaps = np.maximum(distances - 4 * np.asarray(case.sources[name].width), 0)
        against, unreached = journeys.faintness(sensors - points[nearest], gaps, duration)
        # From the far end of a long source, the way to a sensor may lie downstream.
        against *= len(points) == 1
        upstream, late = min(upstream, against.min()), min(late, np.maximum(against, unreached).min())
        times = journeys.time(np.where(against < UNREACHED, distances, np.nan).reshape(9, -1).min(0))
        travel[name] = {str(sensor): float(time) for sensor, time in zip(read.names, times, strict=True)}
    hint = _hint(site)
    if blind and upstream > UNREACHED:
        raise case.refuse(
            "flow",
            f"no sensor is downstream of {listed(places)}, so no sensor sees it and there is no total to "
            "find. "
            "Check the flow's direction (a wind's is where it comes from), and the positions.",
        )
    if blind and late > UNREACHED:
        soonest = clock.duration(np.nanmin([time for own in travel.values() for time in own.values()]))
        raise case.refuse(
            "time",
            f"the travel time to the nearest sensor is about {soonest}, but the run lasts only "
            f"{clock.duration(duration)}. {hint}",
        )
    crossing = journeys.time(mesh.extent.max() / 2)
    if job == "run" and site.measured and crossing < INSTANT * duration and (not case.units or "crs" in hint):
        text = f"the travel time across the site is about {clock.duration(crossing)}, in a run of {clock.duration(duration)}. {hint}"
        if crossing < UNRESOLVED * np.median(np.diff(np.unique(np.r_[clock.nodes[[0, -1]], site.rows.time]))):
            raise case.refuse("flow", text)
        warnings += (text[0].upper() + text[1:],)
    return replace(site, warnings=site.warnings + warnings, travel=travel)


def _hint(site: Site) -> str:
    mesh = site.mesh
    corner, extent = np.abs(mesh.origin[:2]), mesh.extent[:2].max()
    if mesh.dimension > 1 and (corner < [360, 90]).all() and extent < 1 and corner.max() > 10 * extent:
        return 'The coordinates look like degrees of longitude and latitude. If so, set domain.crs = "EPSG:4326".'
    if site.case.units:
        return "Check that the velocity and the diffusivity are in the case's [units]."
    seconds = ", since with date-times they are otherwise per second" * bool(site.clock.epoch)
    return f"Check the units of the velocity and the diffusivity, and state them in [units]{seconds}."


def _pieces(site: Site, places: dict[str, Array], sensors: Array, blind: bool) -> tuple[str, ...]:
    mesh, domain = site.mesh, site.case.domain
    assert domain is not None
    if domain.mesh is None and not domain.obstacles:
        return ()
    piece = components(len(mesh.points), [mesh.cells])[mesh.cells[:, 0]]
    if (count := len(np.unique(piece))) == 1:
        return ()
    watched = piece[locate(mesh, sensors - mesh.origin)[0]]
    apart = [
        name
        for name, own in places.items()
        if not np.isin(piece[locate(mesh, own - mesh.origin)[0]], watched).any()
    ]
    text = f"mesh is in {count:,} pieces that are not joined, and nothing passes between them."
    remedy = "Close the gaps between them; in Gmsh, apply BooleanFragments."
    if blind and apart:
        raise site.case.refuse("domain", f"the {text} No sensor is in that of {listed(apart)}. {remedy}")
    return (f"The {text} {remedy}",)
