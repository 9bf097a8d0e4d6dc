"""Whether a site makes sense, judged from distances and speeds before anything is solved."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..case.reader import listed
from ..meshing.locate import locate
from ..meshing.mesh import Mesh
from ..meshing.seams import components
from .flows import known_water
from .site import Site

UNREACHED = 14.0  # e-folds: a millionth of the concentration at the source
INSTANT = 1e-4  # of the run, in which the site is crossed
UNRESOLVED = 0.05  # of the time between readings
RESOLVED = 0.5  # of a plume's sd: cells of this width lower its peak by several per cent at degree one
MOST_POINTS = 200  # of a boundary or a region
ON_A_LINE = 9  # points that stand for a line sensor


def source_points(mesh: Mesh, source: Any) -> Array | None:
    """A source's centre, or points along its boundary or region, in the user's coordinates."""
    if source.centre:
        return np.array([source.centre], dtype=float)
    if not (source.boundary in mesh.boundaries or source.region):
        return None
    points = (
        mesh.points[np.unique(mesh.boundaries[source.boundary])]
        if source.boundary
        else mesh.centroids[mesh.regions[source.region]]
    )
    return mesh.origin + points[:: 1 + len(points) // MOST_POINTS]


@dataclass(frozen=True)
class Journeys:
    """Transport along straight lines, at the flow's usual `speed`. `velocities` are the most extreme that it
    takes."""

    velocities: Array
    speed: float
    dispersion: float
    retardation: float

    @classmethod
    def of(cls, site: Site) -> "Journeys | None":
        """None for a flow that is a function, or whose speed takes a solve."""
        site = site.nominal()
        flow: Any = site.case.flow
        axes = np.eye(site.mesh.dimension)
        if flow.function or flow.kind == "darcy":
            return None
        found = np.array([flow.velocity or 0 * axes[0]])
        if flow.viscous:  # its course is not known yet
            found = np.vstack([axes, -axes]) * max(
                map(np.linalg.norm, [*flow.walls.values(), *flow.inlets.values()])
            )
        elif flow.is_flux:
            times = np.linspace(site.clock.nodes[0], site.clock.nodes[-1], 5 if site.changes else 2)
            waters = [known_water(site, *pair) for pair in itertools.pairwise(times)]
            found = np.vstack([water.velocity for water in waters]) / flow.scale
        elif flow.path is not None:
            found = site.tables["flow"][1] if site.changes else site.tables["flow"]
        speeds = np.linalg.norm(found := flow.scale * found, axis=1)
        fan = list(itertools.product(range(-2, 3), repeat=len(axes)))
        headings = found / (speeds[:, None] + 1e-300)
        found = found[np.unique([np.argmax(own @ way) for own in (found, headings) for way in fan])]
        diffusivity, along, across, retardation = (
            float(np.mean(site.coefficient(f"transport.{key}")))
            for key in ("diffusivity", "longitudinal_dispersivity", "transverse_dispersivity", "retardation")
        )
        return cls(found, float(speeds.mean()), diffusivity + max(along, across) * speeds.mean(), retardation)

    def time(self, distance: Any) -> Any:
        """When a pulse peaks at that distance."""
        root = np.hypot(self.dispersion, self.speed * distance)
        return self.retardation * distance**2 / (root + self.dispersion + 1e-300)

    def faintness(self, offsets: Array, reach: Array, duration: float) -> tuple[Array, Array, Array]:
        """The distances, and the least e-folds by which a release of that `reach` fades on its way:
        against the flow, and for lack of time."""
        distances = np.linalg.norm(offsets, axis=1)
        directions, gaps = offsets / (distances[:, None] + 1e-300), np.maximum(distances - reach, 0)
        along, moving = (directions @ self.velocities.T).max(1), duration / self.retardation
        left = np.maximum(gaps - 2 * np.linalg.norm(self.velocities, axis=1).max() * moving, 0)
        dispersion = self.dispersion + 1e-100
        return distances, np.maximum(-along, 0) * gaps / dispersion, left**2 / (4 * dispersion * moving)


def judged(site: Site, job: str) -> Site:
    """With its travel times and warnings. A run that could only give nonsense is refused."""
    case, journeys = site.case.nominal(), Journeys.of(site)
    read = site.sites.take(np.unique(site.rows.site[: len(site.rows) - site.predicted]))
    sensors = np.vstack(
        [read.start + share * (read.end - read.start) for share in np.linspace(0, 1, ON_A_LINE)]
    )
    sources = {name: source_points(site.mesh, case.sources[name]) for name in site.unknown_sources}
    places = {name: points for name, points in sources.items() if points is not None}
    # Whether the run has no purpose unless a sensor sees a source. A stated prior may show through anything.
    needed = (
        job == "run"
        and case.sensors.operator == "point"
        and not (site.case.uncertain() or case.initial.infer)
    )
    needed = needed and all(name in places and not case.sources[name].prior.sd for name in sources)
    site = replace(
        site, warnings=site.warnings + _pieces(site, places, sensors, needed) + _no_width(site.nominal())
    )
    if journeys is None or not places or job == "design":
        return site
    travel, upstream, late, duration = {}, np.inf, np.inf, float(np.ptp(site.clock.nodes))
    for name, points in places.items():
        reach = 4 * np.asarray(case.sources[name].width)
        each = [journeys.faintness(sensors - point, reach, duration) for point in points]
        distances, against, unreached = np.min(each, axis=0)
        upstream, late = min(upstream, against.min()), min(late, np.maximum(against, unreached).min())
        reached = np.where(against < UNREACHED, distances, np.nan).reshape(ON_A_LINE, -1)
        travel[name] = dict(
            zip(read.names.tolist(), journeys.time(np.fmin.reduce(reached)).tolist(), strict=True)
        )
    if needed and upstream > UNREACHED:
        raise case.refuse(
            "flow",
            f"no sensor is downstream of {listed(places)}, so no sensor sees it and there is no total. Check "
            "the positions, and the flow's direction: a wind's is where it comes from.",
        )
    if needed and late > UNREACHED:
        soonest = np.nanmin([time for own in travel.values() for time in own.values()])
        raise case.refuse("time", _disproportion(site, "to the nearest sensor", soonest))
    warnings = _too_fast(site, journeys) if job == "run" and site.measured else ()
    warnings += _too_coarse(site.nominal(), places, sensors)
    mixing_time = journeys.retardation * (journeys.dispersion + 1e-100) / (journeys.speed**2 + 1e-100)
    return replace(site, warnings=site.warnings + warnings, travel=travel, mixing_time=mixing_time)


def _no_width(site: Site) -> tuple[str, ...]:
    """In a steady flow, nothing but dispersion widens a point source's plume."""
    spreads = any(
        np.any(site.coefficient(f"transport.{key}")) for key in ("transverse_dispersivity", "diffusivity")
    )
    thin = [name for name, own in site.case.sources.items() if own.centre and not own.width]
    if site.mesh.dimension == 1 or not thin or spreads or site.changes:
        return ()
    return (
        f"Nothing spreads the plume of {listed(thin)} sideways, so the mesh sets its width and its "
        "peaks. Give transport.transverse_dispersivity, or the source's width.",
    )


def _too_coarse(site: Site, places: dict[str, Array], sensors: Array) -> tuple[str, ...]:
    """A MODFLOW grid was made for the flow, and a large one gets elements of degree one."""
    if site.aquifer is None or site.degree > 1:
        return ()
    across = np.mean(site.coefficient("transport.transverse_dispersivity"))
    for name, points in places.items():
        source: Any = site.case.sources[name]
        distance = np.linalg.norm(sensors - points[0], axis=1).min()
        cell = locate(site.mesh, points[:1] - site.mesh.origin)[0]
        size, width = (
            math.sqrt(2) * np.linalg.norm(site.mesh.spans(cell)[0, :, :2], axis=1).max() / 2,
            math.sqrt(2 * across * distance + source.width**2),
        )
        if source.centre and cell[0] >= 0 and size > RESOLVED * width:
            return (
                f"The cells near '{name}' are {size:.3g} wide, and its plume's sd at the nearest sensor "
                f"about {width:.3g}, so peaks may be several per cent too low. Set domain.degree = 2, with "
                "a domain.box around the site if the model is large.",
            )
    return ()


def _too_fast(site: Site, journeys: Journeys) -> tuple[str, ...]:
    """A site may truly be crossed in an instant, as by a gas, so stated units settle the doubt."""
    crossing, ends = journeys.time(site.mesh.extent.max() / 2), site.clock.nodes[[0, -1]]
    if crossing > INSTANT * np.ptp(ends) or (site.case.units and not _looks_like_degrees(site.mesh)):
        return ()
    text = _disproportion(site, "across the site", crossing)
    if crossing < UNRESOLVED * np.median(np.diff(np.unique(np.r_[ends, site.rows.time]))):
        raise site.case.refuse("flow", text)
    return (text[0].upper() + text[1:],)


def _looks_like_degrees(mesh: Mesh) -> bool:
    corner, extent = np.abs(mesh.origin[:2]), mesh.extent[:2].max()
    return bool(mesh.dimension > 1 and (corner < [360, 90]).all() and extent < min(1, corner.max() / 10))


def _disproportion(site: Site, way: str, time: float) -> str:
    clock, hint = site.clock, "Check that the velocity and the diffusivity are in the case's [units]."
    if _looks_like_degrees(site.mesh):
        hint = 'The coordinates look like degrees of longitude and latitude: set domain.crs = "EPSG:4326".'
    elif not site.case.units:
        seconds = ", since with date-times they are otherwise per second" * bool(clock.epoch)
        hint = f"Check the units of the velocity and the diffusivity, and state them in [units]{seconds}."
    run = clock.duration(np.ptp(clock.nodes))
    return f"the travel time {way} is about {clock.duration(time)}, in a run of {run}. {hint}"


def _pieces(site: Site, places: dict[str, Array], sensors: Array, needed: bool) -> tuple[str, ...]:
    mesh, domain = site.mesh, site.case.domain
    if not site.aquifer and domain and domain.mesh is None and not domain.obstacles:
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
    remedy = "Check the positions against the model's wet cells." if site.aquifer else remedy
    if needed and apart:
        raise site.case.refuse("domain", f"the {text} No sensor is in that of {listed(apart)}. {remedy}")
    return () if site.aquifer and not apart else (f"The {text} {remedy}",)
