"""The case's mesh, with the names, positions and fields that refer to it checked."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import cache
from ..arrays import Array
from ..case import Case
from ..case.fields import Bump
from ..case.headers import fold
from ..case.inputs import Sites, coordinates, read_sites
from ..case.quantities import measures
from ..case.reader import Reader
from ..case.tables import Table
from ..errors import suggest
from ..meshing import files, imported
from ..meshing.box import mesh_box
from ..meshing.locate import locate, probes
from ..meshing.mesh import Mesh, facet_keys
from ..progress import stage
from .coefficients import ELSEWHERE
from .modflow import Aquifer
from .sizes import require_mesh

HIGHEST = 100.0  # m above the ground, where the surface layer ends


def build_mesh(case: Case) -> Mesh:
    domain = case.domain
    assert domain is not None
    if domain.mesh is not None:
        if not isinstance(path := case.resolve(domain.mesh), Path):
            raise case.refuse("domain.mesh", "must be a file name.")
        return files.read_mesh(path, domain.dimension)
    assert domain.box and domain.cell_size
    box = np.array(domain.box)
    with np.errstate(over="ignore"):
        vertices = min(float(np.prod(np.ptp(box, axis=0) / domain.cell_size + 1)), 1e30)
    require_mesh(case, vertices, box.shape[1], domain.degree)
    obstacles = np.reshape(domain.obstacles, (-1, *box.shape))
    for index, (lower, upper) in enumerate(obstacles):
        if (lower >= box[1]).any() or (upper <= box[0]).any():
            raise case.refuse(f"domain.obstacles[{index}]", "lies outside the box. Move it, or remove it.")
    key = (
        cache.fingerprint("mesh", box, obstacles, domain.cell_size)
        if len(obstacles) and case.solver.cache
        else None
    )
    if key and (stored := cache.load(key)):
        return Mesh(stored.pop("origin"), stored.pop("points"), stored.pop("cells"), stored)
    with stage("Meshing the domain"):
        try:
            mesh = mesh_box(box, obstacles, domain.cell_size)
        except ValueError as error:
            raise case.refuse("domain.obstacles", f"{error}. Make them smaller.") from None
    if key:
        cache.store(
            key, {"origin": mesh.origin, "points": mesh.points, "cells": mesh.cells, **mesh.boundaries}
        )
    return mesh


def with_case_names(case: Case, mesh: Mesh, waters: list[str]) -> Mesh:
    """The mesh with just the boundaries and regions that the case names, under the case's spelling. An inlet
    may also be one of the `waters` that join inside."""

    def find(key: str, name: str, known: dict[str, Array], kind: str) -> Array:
        matches = [name] if name in known else [other for other in known if fold(other) == fold(name)]
        if len(matches) != 1:
            offered = [*known, *waters * (kind == "boundary" and not key.startswith("flow"))]
            raise case.refuse(key, f"the mesh has no {kind} '{name}'. {suggest(name, offered)}")
        return known[matches[0]]

    keys = ("walls", "inlets", "outlets", "heads")
    flow = [(f"flow.{key}", name) for key in keys for name in getattr(case.flow, key)]
    inlets = [
        (f"sources.{name}.boundary", source.boundary)
        for name, source in case.sources.items()
        if source.boundary
    ]
    inside = set(map(fold, waters)) - set(map(fold, mesh.boundaries))
    for name, boundary in case.boundaries.items():
        if fold(name) in inside and boundary.inflow is None:
            raise case.refuse(
                f"boundaries.{name}", "is water that joins inside. Give what it carries as `inflow`."
            )
    transport = [("boundaries", name) for name in case.boundaries] + inlets
    transport = [(key, name) for key, name in transport if fold(name) not in inside]
    boundaries = {name: find(key, name, mesh.boundaries, "boundary") for key, name in flow + transport}
    for uses in (flow, transport):
        for at, (key, name) in enumerate(uses):
            for other_key, other in uses[:at]:
                if np.isin(facet_keys(boundaries[name]), facet_keys(boundaries[other])).any():
                    raise case.refuse(
                        key, f"'{name}' already has a condition, as '{other}' in {other_key}. Keep one."
                    )
    if boundaries and case.domain and case.domain.mesh is not None:
        exterior = facet_keys(mesh.exterior()[0])
        for key, name in flow + transport:
            if not np.isin(facet_keys(boundaries[name]), exterior).all():
                raise case.refuse(
                    key, f"'{name}' runs through the inside of the mesh. Name a part of its outer boundary."
                )
    uses = [(f"sources.{name}.region", own.region) for name, own in case.sources.items() if own.region]
    for key, given in case.coefficients().items():
        uses += [(key, name) for name in given if fold(name) != ELSEWHERE] if isinstance(given, dict) else []
    known = mesh.regions | _boxed_regions(case, mesh)
    regions = {name: find(key, name, known, "region") for key, name in uses}
    for key, name in uses:
        if key.startswith("sources") and not len(regions[name]):
            raise case.refuse(key, f"'{name}' has no wet cell. Choose another.")
    return replace(mesh, boundaries=boundaries, regions=regions)


def _boxed_regions(case: Case, mesh: Mesh) -> dict[str, Array]:
    """The cells whose centroids lie in each box. In 3D, a box of two coordinates takes the whole depth."""
    regions = {}
    for name, corners in case.domain.regions.items() if case.domain else ():
        if (
            len(corners[0]) != len(corners[1])
            or not min(mesh.dimension, 2) <= len(corners[0]) <= mesh.dimension
        ):
            raise case.refuse(f"domain.regions.{name}", f"needs corners with {mesh.dimension} coordinates.")
        places = (mesh.centroids + mesh.origin)[:, : len(corners[0])]
        within = (places >= np.min(corners, axis=0)) & (places <= np.max(corners, axis=0))
        regions[name] = np.flatnonzero(within.all(1))
        if not len(regions[name]):
            raise case.refuse(
                f"domain.regions.{name}", "holds no cell's centre. Widen it, or refine the mesh."
            )
    return regions


def settled_sources(case: Case, aquifer: Aquifer) -> dict[str, Any]:
    """Changes that put the sources in a MODFLOW model's mesh. One above the water goes down to it."""
    changes: dict[str, Any] = {}
    for name, source in case.nominal().sources.items():
        key, given = f"sources.{name}.centre", case.sources[name].centre or ()
        if len(given) == 3 and aquifer.mesh.dimension == 2:
            changes[key] = list(given[:2])
        elif len(given) == 2 and aquifer.mesh.dimension == 3:
            raise case.refuse(
                key, "needs z, since the model has layers. Any z above the water table will do."
            )
        elif len(given) == 3 and isinstance(given[2], float):
            point, side = aquifer.settled(np.array([source.centre]))
            changes |= {f"{key}[2]": point[0, 2]} if side[0] >= 0 else {}
    return changes


def check_positions(case: Case, mesh: Mesh, in_degrees: bool) -> None:
    vectors: dict[str, Any] = {"flow.velocity": case.flow.velocity}
    vectors |= {f"flow.walls.{name}": value for name, value in case.flow.walls.items()}
    vectors |= {f"sources.{name}.centre": source.centre for name, source in case.sources.items()}
    vectors |= {
        f"initial.{key}.centre": state.centre for key, state in case.initial if isinstance(state, Bump)
    }
    for key, vector in vectors.items():
        if vector is not None and len(vector) != mesh.dimension:
            raise case.refuse(
                key, f"has {len(vector)} components, but the mesh is {mesh.dimension}D. Correct one of them."
            )
    for key, dimension in (("area", 1), ("thickness", 2)):
        if getattr(case.transport, key) != 1 and case.flow.kind in ("river", "modflow"):
            raise case.refuse(
                f"transport.{key}", f'comes from the flow with kind = "{case.flow.kind}". Remove it.'
            )
        if getattr(case.transport, key) != 1 and mesh.dimension != dimension:
            remedy = ("Give the cross-section as `area`", "Give `thickness`", "Remove it")[mesh.dimension - 1]
            raise case.refuse(
                f"transport.{key}", f"is for {dimension}D, but the mesh is {mesh.dimension}D. {remedy}."
            )
    if case.flow.viscous and mesh.dimension == 1:
        raise case.refuse("flow.kind", 'a 1D flow is uniform. Use kind = "uniform".')
    if case.flow.kind == "river" and mesh.dimension > 1:
        raise case.refuse("flow.kind", "a river is 1D. Give a domain such as box = [[0], [1000]].")
    if case.search:
        _check_search(case, mesh.dimension)
        lower, upper = np.array(case.search.corners) - mesh.origin
        if (lower > mesh.extent + mesh.slack).any() or (upper < -mesh.slack).any():
            raise case.refuse("search.box", "lies outside the domain. Move it.")
    sought = " ".join(key for key, prior in case.uncertain().items() if prior.truth is None)
    for name, source in case.true().sources.items():
        if not source.placed:
            raise case.refuse(f"sources.{name}", "needs a `centre`, a `region` or a `boundary`.")
        if (
            source.centre
            and f"sources.{name}.centre" not in sought
            and not holds(mesh, np.array([source.centre]))[0]
        ):
            raise case.refuse(
                f"sources.{name}.centre",
                f"{'it' if in_degrees else list(source.centre)} is outside the domain or inside an "
                "obstacle. Move it.",
            )


def check_above_ground(case: Case) -> None:
    """The places of a site under a wind."""
    nominal: Any = case.nominal()
    heights = {"flow.height": nominal.flow.height}
    for name, source in nominal.sources.items():
        if len(source.centre or ()) != 3:
            raise case.refuse(f"sources.{name}", "needs a `centre` of x, y and the height above the ground.")
        heights[f"sources.{name}.centre"] = source.centre[2]
    if case.search:
        _check_search(case, 3)
        lower, upper = case.search.corners
        heights["search"] = lower[2] if lower[2] < 0 else upper[2]
    for key, height in heights.items():
        if not 0 <= height * case.metre <= HIGHEST:
            raise case.refuse(key, f"needs a height above the ground, from 0 to {HIGHEST:g} m. Correct it.")
    if (nominal.flow.roughness or 0) > nominal.flow.height / 4:
        raise case.refuse("flow.roughness", "must be far below flow.height: about 0.03 m for grass.")
    if not nominal.flow.scale > 0:
        raise case.refuse("flow.scale", "must be positive for a wind. Correct it.")


def _check_search(case: Case, dimension: int) -> None:
    assert case.search is not None
    if (count := len(case.search.corners[0])) != dimension:
        remedy = "Give search.height" if count == 2 and dimension == 3 else "Correct it"
        raise case.refuse("search.box", f"has {count} coordinates, but the site is {dimension}D. {remedy}.")


def holds(mesh: Mesh, points: Array) -> Array:
    return locate(mesh, points - mesh.origin)[0] >= 0


def read_places(
    reader: Reader, given: Any, key: str, sheet: str | None, mesh: Mesh | None, aquifer: Aquifer | None
) -> tuple[Sites, Table]:
    """A table of sites, which must lie in the domain, or with no `mesh` above the ground. In a MODFLOW model,
    lines end at the water table."""
    sites, table = read_sites(reader, given, key, mesh.dimension if mesh else 3, sheet)
    if mesh is None:
        heights = np.array([sites.start[:, 2], sites.end[:, 2]]) * reader.case.metre
        remedy = f"needs z as its height above the ground, from 0 to {HIGHEST:g} m. Correct it."
        table.require(((heights > 0) & (heights <= HIGHEST)).all(0), "sensor", remedy)
        return sites, table
    if aquifer and mesh.dimension == 3:
        (start, first), (end, second) = aquifer.settled(sites.start), aquifer.settled(sites.end)
        table.require(
            first * second < 1,
            "sensor",
            "lies above the water table or below the model. Check its elevation.",
        )
        sites = replace(sites, start=start, end=end)
    require_inside(mesh, sites, table)
    return sites, table


def require_inside(mesh: Mesh, sites: Sites, table: Table, remedy: str = "Move it.") -> None:
    """`sites` may be several for each row of `table`."""
    inside = ~probes(mesh, sites.start, sites.end).outside & holds(mesh, sites.start) & holds(mesh, sites.end)
    table.require(
        inside.reshape(len(table.cells), -1).all(1),
        "sensor",
        f"lies outside the domain or inside an obstacle. {remedy}",
    )


def read_state(reader: Reader, given: Any, key: str, mesh: Mesh) -> Array:
    """An initial state from a table (x, y, z, value), or from one value per vertex."""
    if isinstance(given, np.ndarray) and given.ndim == 1:
        if len(given) != len(mesh.points) or not np.isfinite(given).all():
            raise reader.case.refuse(key, f"needs a finite value at each of the {len(mesh.points)} vertices.")
        return given.astype(float)
    table = reader.table(given, key, ["x", "value"], reader.case.initial.sheet)
    found = measures(reader, table, ["value"], "concentration" if reader.case.units else key, np.inf)
    table.require(~found.below[:, 0], "value", "is a non-detect, but a state needs a number. Give one.")
    table.require(np.isfinite(found.values).any(), "value", "is empty, as are all others. Fill them in.")
    return imported.from_points(mesh, coordinates(reader, table, mesh.dimension), found.values, table.origin)[
        :, 0
    ]
