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
from ..case.inputs import Sites, columns_of, coordinates, velocities
from ..case.quantities import measures
from ..case.reader import Reader
from ..case.series import read_log
from ..case.tables import Table
from ..errors import InputError, suggest
from ..meshing import files, imported
from ..meshing.box import mesh_box
from ..meshing.locate import locate, probes
from ..meshing.mesh import Mesh, facet_keys
from ..meshing.readers import SUFFIXES
from ..progress import stage
from .sizes import require_memory

NOTABLE_DIVERGENCE = 0.5
NOTABLE_LEAKAGE = 0.05


def build_mesh(case: Case, nodes: int) -> Mesh:
    domain = case.domain
    assert domain is not None
    if domain.mesh is not None:
        if not isinstance(path := case.resolve(domain.mesh), Path):
            raise case.refuse("domain.mesh", "must be a file name.")
        return files.read_mesh(path, domain.dimension)
    assert domain.box and domain.cell_size
    box = np.array(domain.box)
    with np.errstate(over="ignore"):
        require_memory(
            case,
            min(float(np.prod(np.ptp(box, axis=0) / domain.cell_size + 1)), 1e30),
            box.shape[1],
            1,
            1,
            nodes,
        )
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


def with_case_names(case: Case, mesh: Mesh) -> Mesh:
    """The mesh with just the boundaries and regions that the case names, under the case's spelling."""

    def find(key: str, name: str, known: dict[str, Array], kind: str) -> Array:
        matches = [name] if name in known else [other for other in known if fold(other) == fold(name)]
        if len(matches) != 1:
            raise case.refuse(key, f"the mesh has no {kind} '{name}'. {suggest(name, known)}")
        return known[matches[0]]

    flow = [
        (f"flow.{key}", name) for key in ("walls", "inlets", "outlets") for name in getattr(case.flow, key)
    ]
    inlets = [
        (f"sources.{name}.boundary", source.boundary)
        for name, source in case.sources.items()
        if source.boundary
    ]
    transport = [("boundaries", name) for name in case.boundaries] + inlets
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
    regions = {
        s.region: find(f"sources.{name}.region", s.region, mesh.regions, "region")
        for name, s in case.sources.items()
        if s.region
    }
    return replace(mesh, boundaries=boundaries, regions=regions)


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
        if getattr(case.transport, key) != 1 and mesh.dimension != dimension:
            remedy = ("Give the cross-section as `area`", "Give `thickness`", "Remove it")[mesh.dimension - 1]
            raise case.refuse(
                f"transport.{key}", f"is for {dimension}D, but the mesh is {mesh.dimension}D. {remedy}."
            )
    if case.flow.solved and mesh.dimension == 1:
        raise case.refuse("flow.kind", 'a 1D flow is uniform. Use kind = "uniform".')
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


def holds(mesh: Mesh, points: Array) -> Array:
    return locate(mesh, points - mesh.origin)[0] >= 0


def require_inside(mesh: Mesh, sites: Sites, table: Table, remedy: str = "Move it.") -> None:
    """`sites` may be several for each row of `table`."""
    inside = ~probes(mesh, sites.start, sites.end).outside & holds(mesh, sites.start) & holds(mesh, sites.end)
    table.require(
        inside.reshape(len(table.cells), -1).all(1),
        "sensor",
        f"lies outside the domain or inside an obstacle. {remedy}",
    )


def read_flow(reader: Reader, mesh: Mesh) -> Any:
    """A log's (times, velocities), or an imported field at the vertices."""
    case = reader.case
    source = case.resolve(case.flow.path)
    if case.flow.kind == "log":
        return read_log(reader, mesh.dimension)
    if isinstance(source, Path) and source.suffix.lower() in SUFFIXES:
        if reader.plane and reader.plane.geographic:
            raise case.refuse("flow.path", "a site in degrees needs its flow as a table. Export it as one.")
        velocity, inactive = imported.velocity_from_mesh_file(mesh, source, case.flow.field)
    else:
        table = reader.table(source, "flow.path", ["x", "vx"], case.flow.sheet)
        values = velocities(reader, table, columns_of(table, mesh.dimension, "v"))
        if (inactive := int(np.isnan(values).any(1).sum())) == len(values):
            raise InputError(f"{table.origin}: no row has every component of the velocity. Fill them in.")
        velocity = imported.from_points(
            mesh, coordinates(reader, table, mesh.dimension), values, table.origin
        )
    if inactive:
        reader.warnings.append(
            f"The imported flow has no velocity at {inactive:,} points, which take that of their "
            "neighbours. If no fluid moves there, leave them out of the domain."
        )
    quality = imported.flow_quality(mesh, velocity, list(mesh.boundaries))
    divergence = (
        f"The imported flow's mean divergence is {quality['divergence']:.2g} "
        "of its mean speed over the domain's size"
    )
    leakage = (
        "The imported flow's wall leakage, across boundaries that the case does not name, "
        f"is {quality['wall_leakage']:.1%} of its mean speed"
    )
    findings = [
        (
            quality["divergence"] > NOTABLE_DIVERGENCE,
            divergence,
            "so it does not conserve mass. Export it on a finer grid.",
        ),
        (
            quality["wall_leakage"] > NOTABLE_LEAKAGE,
            leakage,
            "so fluid leaves and enters clean there. Name the open ones in [boundaries].",
        ),
    ]
    for bad, text, more in findings:
        (reader.warnings if bad else reader.notes).append(f"{text}, {more}" if bad else f"{text}.")
    return velocity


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
