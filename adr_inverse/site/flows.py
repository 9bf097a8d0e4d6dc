"""Read what the case's flow needs, and judge its water balance."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array
from ..case import Case
from ..case.fields import Mapped
from ..case.headers import fold
from ..case.inputs import columns_of, coordinates, velocities
from ..case.reader import Reader, listed
from ..case.series import read_log
from ..errors import InputError
from ..meshing import imported
from ..meshing.mesh import Mesh
from ..meshing.readers import SUFFIXES
from ..meshing.seams import components
from .modflow import Aquifer
from .river import Hydrograph, read_hydrograph, river_water
from .site import Site
from .water import LATERAL, Water, imbalance, variation
from .wells import well_cells

NOTABLE_LEAKAGE = 0.05
# By dimension, of the water that passes: the imbalance that interpolation commonly causes, and the most.
USUAL_IMBALANCE = {1: 0.005, 2: 0.05, 3: 0.05}
MOST_IMBALANCE = {1: 0.02, 2: 0.2, 3: 0.2}


def joining_waters(case: Case, aquifer: Aquifer | None) -> list[str]:
    """The names under which water joins inside the domain."""
    if aquifer:
        return list(aquifer.periods.packages)
    if case.flow.kind == "darcy":
        return [*case.flow.wells, *["recharge"] * (case.flow.recharge is not None)]
    return [LATERAL] * (case.flow.kind != "still" and case.flow.lateral is not False)


def known_water(site: Site, start: float, stop: float) -> Water:
    """Of a river or a MODFLOW model, which take no solve. `site.case` must hold plain numbers."""
    if site.aquifer:
        scale: Any = site.case.flow.scale
        return site.aquifer.water(site.coefficient("transport.porosity"), start, stop).scaled(scale)
    return river_water(site, start, stop)


def with_flow(reader: Reader, site: Site) -> Site:
    """With the flow's tables, and with `changes`, `lateral` and `pumped`."""
    case, flow, mesh = site.case, site.case.flow, site.mesh
    if flow.is_flux and not case.nominal().flow.scale > 0:  # type: ignore[operator]
        raise case.refuse("flow.scale", f'must be positive with kind = "{flow.kind}". Correct it.')
    if flow.kind == "river":
        return _with_river(reader, site)
    if flow.is_flux and case.transport and "porosity" not in case.transport.model_fields_set:
        reader.warnings.append(
            "transport.porosity is not given, so it is 1 and the solute moves with the Darcy flux. Give it."
        )
    if site.aquifer:
        if names := [name for name in site.aquifer.periods.joining if name not in map(fold, case.boundaries)]:
            reader.notes.append(
                f"The water that joins through {listed(names)} is clean, unless a source names it. "
                "[boundaries] can give it a concentration."
            )
        periods = site.aquifer.periods
        site = replace(site, tables=site.tables | {"flow": periods}, pumped=site.aquifer.pumped)
        return replace(site, changes=len(periods.ends) > 1, variation=variation(periods.across))
    if flow.kind == "darcy":
        return _with_wells(site)
    if flow.path is not None:
        table = read_log(reader, mesh.dimension) if flow.kind == "log" else _read_velocity(reader, mesh)
        site = replace(site, tables=site.tables | {"flow": table})
    site = replace(site, changes=flow.kind == "log" or (flow.kind == "function" and not flow.steady))
    return replace(site, lateral=_gains_water(reader, site))


def _with_river(reader: Reader, site: Site) -> Site:
    tables = {
        key: read_hydrograph(reader, key, given, site.mesh)
        for key in ("flow.discharge", "flow.area")
        if isinstance(given := site.case.coefficients()[key], Mapped)
    }
    if len(tables) == 2 and _one_column(site.case, *tables.values()):
        raise site.case.refuse(
            "flow.area", "reads the same column as flow.discharge. Name its column `area`."
        )
    nodes = site.clock.nodes
    change = max((own.variation(nodes[0], nodes[-1]) for own in tables.values()), default=0.0)
    site = replace(site, tables=site.tables | tables, changes=change > 0, variation=change)
    nominal = site.nominal()
    times = np.linspace(nodes[0], nodes[-1], 101 if site.changes else 2)
    waters: list[Any] = [river_water(nominal, *times[at : at + 2]) for at in range(len(times) - 1)]
    passing = np.mean([np.abs(water.flux).mean() for water in waters])
    joins, leaves = (
        np.mean([[own.joining[LATERAL], own.leaving] for own in waters], axis=0) @ site.mesh.volumes()
    )
    if passing and max(abs(joins), leaves) > USUAL_IMBALANCE[1] * passing:
        reader.notes.append(
            f"By the river's discharge and area, {joins / passing:.1%} of its mean discharge joins it along "
            f"the reach, and {leaves / passing:.1%} leaves it with its solute."
        )
    return site


def _one_column(case: Case, first: Hydrograph, second: Hydrograph) -> bool:
    paths = [case.resolve(case.coefficients()[key].path) for key in ("flow.discharge", "flow.area")]
    return (
        all(isinstance(path, Path) for path in paths)
        and paths[0] == paths[1]
        and np.array_equal(first.values, second.values)
    )


def _with_wells(site: Site) -> Site:
    case, mesh = site.case, site.mesh
    taken = {"recharge", *map(fold, mesh.boundaries)}
    for name in case.flow.wells:
        if fold(name) in taken:
            raise case.refuse(
                f"flow.wells.{name}", "has the name of another well, a boundary or the recharge. Rename it."
            )
        taken.add(fold(name))
    piece = components(len(mesh.points), [mesh.cells])
    held = np.concatenate([mesh.boundaries[name].ravel() for name in case.flow.heads])
    if not np.isin(piece, piece[held]).all():
        raise case.refuse("flow.heads", "a piece of the mesh has no boundary with a head. Give it one.")
    wells = {name: well_cells(case, name, mesh) for name in case.flow.wells}
    pumped = np.full(len(mesh.cells), -1)
    for at, (name, well) in enumerate(case.nominal().flow.wells.items()):
        if well.rate < 0:  # type: ignore[operator]
            pumped[wells[name][0]] = at
    return replace(site, tables=site.tables | {"flow": wells}, pumped=pumped)


def _read_velocity(reader: Reader, mesh: Mesh) -> Array:
    """An imported field at the vertices."""
    case = reader.case
    source = case.resolve(case.flow.path)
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
    leakage = imported.wall_leakage(mesh, velocity, list(mesh.boundaries))
    text = (
        "The imported flow's wall leakage, across boundaries that the case does not name, "
        f"is {leakage:.1%} of its mean speed"
    )
    if leakage > NOTABLE_LEAKAGE:
        reader.warnings.append(
            f"{text}, so fluid leaves and enters clean there. Name the open ones in [boundaries]."
        )
    else:
        reader.notes.append(f"{text}.")
    return velocity


def _gains_water(reader: Reader, site: Site) -> bool:
    """Whether a velocity's divergence is water that joins and leaves. If not, it is an error to remove."""
    site = site.nominal()
    case, mesh, capacity = site.case, site.mesh, site.capacity
    flow, dimension = case.flow, mesh.dimension
    if flow.kind == "still" or not (np.ndim(capacity) or flow.kind in ("file", "function")):
        return False
    if flow.lateral is not None or flow.viscous:
        return bool(flow.lateral)
    share = max((imbalance(mesh, own, capacity) for own in _at_vertices(site)), default=0.0)
    section = ("area", "thickness", "")[dimension - 1]
    text = f"The flow's divergence amounts to {share:.1%} of the water that passes"
    if case.transport and section in case.transport.model_fields_set and share > USUAL_IMBALANCE[dimension]:
        reader.notes.append(f"{text}. With the stated {section}, that water joins clean or leaves.")
        return True
    if share > MOST_IMBALANCE[dimension]:
        cause = f"its {section} changes" if section else "the field is in error"
        remedy = (
            'Give transport.area, or use kind = "river".',
            "Give transport.thickness, or if it is an error of the field, set flow.lateral = false.",
            "Say which, with flow.lateral = true or false.",
        )[dimension - 1]
        raise case.refuse("flow", f"t{text[1:]}. Either water joins and leaves, or {cause}. {remedy}")
    removed = f"{text}. It is removed as an error of the field"
    if share > USUAL_IMBALANCE[dimension]:
        reader.warnings.append(f"{removed}. If water does join or leave, set flow.lateral = true.")
    elif flow.kind == "file":
        reader.notes.insert(0, f"{removed}.")
    return False


def _at_vertices(site: Site) -> list[Array]:
    """The velocity at a few times."""
    flow, mesh = site.case.flow, site.mesh
    if flow.kind == "file":
        found = [site.tables["flow"]]
    elif flow.kind == "log":
        logged = site.tables["flow"][1]
        found = list(logged[np.abs(logged).argmax(0)])
    elif flow.function:
        times = [()] if flow.steady else [(time,) for time in np.quantile(site.clock.nodes, [0.13, 0.5, 0.9])]
        found = [flow.function(mesh.points + mesh.origin, *time) for time in times]
    else:
        found = [flow.velocity]
    with contextlib.suppress(ValueError):  # a function's wrong answer is refused where it is used
        return [np.broadcast_to(np.asarray(own, dtype=float), mesh.points.shape) for own in found]
    return []
