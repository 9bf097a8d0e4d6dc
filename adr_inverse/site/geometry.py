"""The case's mesh, with the names, positions and fields that refer to it checked."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import cache
from ..arrays import Array
from ..case import Case
from ..case.clock import Clock
from ..case.fields import Bump
from ..case.inputs import Sites, coordinates, read_series
from ..case.tables import Table, fold, read_table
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


def check_positions(case: Case, mesh: Mesh) -> None:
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
                f"{list(source.centre)} is outside the domain or inside an obstacle. Move it.",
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


def read_flow(case: Case, mesh: Mesh, clock: Clock) -> tuple[Any, list[str], list[str]]:
    """A wind log's (times, velocities) or an imported field at the vertices; then warnings and notes."""
    source = case.resolve(case.flow.path)
    if case.flow.kind == "log":
        table = read_table(source, "flow.path", ["time", "vx"])
        return (
            read_series(
                table,
                coordinates(table, mesh.dimension, "v", optional=True),
                clock,
                case.readings.date_format,
            ),
            [],
            [],
        )
    if isinstance(source, Path) and source.suffix.lower() in SUFFIXES:
        velocity = imported.velocity_from_mesh_file(mesh, source, case.flow.field)
    else:
        table = read_table(source, "flow.path", ["x", "vx"])
        values = coordinates(table, mesh.dimension, "v", optional=True)
        filled = ~np.isnan(values).any(1)
        if not filled.any():
            raise InputError(f"{table.origin}: no row has every component of the velocity. Fill them in.")
        velocity = imported.from_points(
            mesh, coordinates(table, mesh.dimension)[filled], values[filled], table.origin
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
    return (
        velocity,
        [f"{text}, {more}" for bad, text, more in findings if bad],
        [f"{text}." for bad, text, _ in findings if not bad],
    )


def read_state(case: Case, given: Any, key: str, mesh: Mesh) -> Array:
    """An initial state from a table (x, y, z, value), or from one value per vertex."""
    if isinstance(given, np.ndarray) and given.ndim == 1:
        if len(given) != len(mesh.points) or not np.isfinite(given).all():
            raise case.refuse(key, f"needs a finite value at each of the {len(mesh.points)} vertices.")
        return given.astype(float)
    table = read_table(case.resolve(given), key, ["x", "value"])
    return imported.from_points(
        mesh, coordinates(table, mesh.dimension), table.numbers("value")[:, None], table.origin
    )[:, 0]
