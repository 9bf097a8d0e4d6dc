"""Read and check all of a case's input on the first rank, and hand it to every rank."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array, groups
from ..case import Case
from ..case.clock import Clock
from ..case.fields import Bump, Section
from ..case.inputs import Rows, Sites
from ..case.plane import Plane
from ..case.reader import Reader
from ..case.readings import Measured, read_readings
from ..case.series import read_history
from ..errors import suggest
from ..maps import Maps
from ..meshing.files import data_files
from ..meshing.mesh import Mesh
from ..parallel import Team
from . import air, geometry
from .coefficients import read_coefficients
from .combinations import check_job, check_site
from .flows import joining_waters, with_flow
from .modflow import Aquifer, read_aquifer
from .plausibility import judged
from .site import Site
from .stencil import Stencil, cluster_rows, clusters

MOST_CANDIDATES = 20_000
DESIGN_PERIODS, DESIGN_ROWS = 1000, 200_000  # to which a long wind record is thinned


def prepare(source: Case | str | os.PathLike[str], job: str, team: Team, maps: Maps | None = None) -> Site:
    """`job` is "run", "simulate", "export" or "design"; each needs other parts of the case."""
    case = source if isinstance(source, Case) else team.first(lambda: Case.load(source))
    plane = Plane.of(case)
    flat = plane.flat(case) if plane else case
    # The case itself is not sent, since it may hold functions.
    read = team.first(lambda: _read(flat, plane, job, maps))
    return Site(case=_settled(flat, read["aquifer"]), given=case, **read)


def _settled(case: Case, aquifer: Aquifer | None) -> Case:
    return case.replace(geometry.settled_sources(case, aquifer)) if aquifer else case


def _read(case: Case, plane: Plane | None, job: str, maps: Maps | None) -> dict[str, Any]:
    if maps is None and case.maps and job == "run":
        maps = Maps.load(case.resolve(case.maps.path))
    check_job(case, job, maps is not None)
    if case.time:
        reader = Reader(case, Clock.of(case.time, case.units), plane)
    else:
        assert maps is not None
        reader = Reader(case, Clock(maps.nodes, unit=case.units.time if case.units else ""))
    build = _on_open_ground if case.flow.is_wind else _with_mesh
    site = build(reader, job) if maps is None else _with_maps(reader, maps)
    doses = {}
    for name, source in case.sources.items():
        for key, given in ((f"sources.{name}.{own}", getattr(source, own)) for own in ("truth", "known")):
            if given is not None:
                kind = "concentration" if source.boundary else "rate"
                doses[key] = read_history(reader, given, key, kind, source.sheet)
    site = replace(site, doses=doses).with_nodes(site.clock.nodes)
    if site.measured and (count := site.measured.dropped):
        reader.warnings.append(f"{count:,} empty {'reading was' if count == 1 else 'readings were'} dropped.")
    named = [case.resolve(name) for name in _file_names(case)]
    named += site.aquifer.files if site.aquifer else ()
    files = tuple(dict.fromkeys(path for path in (case.file, *named) if path and os.path.isfile(path)))
    files += tuple(part for path in files for part in data_files(path) if part.is_file())
    warnings, notes = reader.findings()
    site = replace(site, plane=plane, files=files, warnings=warnings, notes=notes)
    site = judged(site, job) if maps is None and not site.weather else site
    return {key: value for key, value in vars(site).items() if key not in ("case", "given")}


def _file_names(value: Any, key: str = "") -> Iterator[Any]:
    if isinstance(value, Section | dict):
        for name, item in dict(value).items():
            yield from _file_names(item, name)
    elif isinstance(value, tuple) and key == "path":
        yield from (each for each in value if isinstance(each, str | Path))
    elif isinstance(value, str | Path) and key in ("path", "mesh", "truth", "known", "candidates"):
        yield value


def _with_mesh(reader: Reader, job: str) -> Site:
    aquifer = read_aquifer(reader) if reader.case.flow.kind == "modflow" else None
    case, clock = _settled(reader.case, aquifer), reader.clock
    mesh = aquifer.mesh if aquifer else geometry.build_mesh(case)
    mesh = geometry.with_case_names(case, mesh, joining_waters(case, aquifer))
    geometry.check_positions(case, mesh, bool(reader.plane and reader.plane.geographic))
    sites = Sites.points([], np.zeros((0, mesh.dimension)))
    if case.sensors.path is not None:
        sites, table = geometry.read_places(
            reader, case.sensors.path, "sensors.path", case.sensors.sheet, mesh, aquifer
        )
        if case.sensors.operator == "stencil":
            table.require(
                (sites.start == sites.end).all(1), "sensor", "is a line, but a stencil needs a point."
            )
            sites = clusters(sites, case.sensors.spacing or _default_spacing(mesh))
            geometry.require_inside(
                mesh, sites, table, "Its whole cluster must fit: move it, or lower sensors.spacing."
            )
    site = Site(case, clock, sites, Rows.regular(0, np.zeros(0)), mesh, placed=len(sites), aquifer=aquifer)
    site = _with_all_rows(reader, site, job)
    tables: dict[str, Any] = read_coefficients(reader, mesh, aquifer)
    for key in ("truth", "known"):
        state = getattr(case.initial, key)
        if not (
            state is None
            or callable(state)
            or isinstance(state, float | Bump)
            or (key == "truth" and case.initial.sampled)
        ):
            tables[f"initial.{key}"] = geometry.read_state(reader, state, f"initial.{key}", mesh)
    site = with_flow(reader, replace(site, tables=tables))
    check_site(site)
    return site


def _on_open_ground(reader: Reader, job: str) -> Site:
    case, sites = reader.case, Sites.points([], np.zeros((0, 3)))
    geometry.check_above_ground(case)
    if case.sensors.path is not None:
        sites, _ = geometry.read_places(
            reader, case.sensors.path, "sensors.path", case.sensors.sheet, None, None
        )
    air.check_heights(case, sites)
    rows, weather = Rows.regular(0, np.zeros(0)), air.read_weather(reader)
    site = Site(case, reader.clock, sites, rows, air.ground(case, sites), placed=len(sites), weather=weather)
    site = air.in_the_wind(reader, _with_all_rows(reader, site, job), job == "design")
    return replace(site, domain=air.ground(case, site.sites))


def _places(reader: Reader, site: Site, given: Any, key: str, sheet: str | None) -> Sites:
    return geometry.read_places(reader, given, key, sheet, None if site.weather else site.mesh, site.aquifer)[
        0
    ]


def _with_all_rows(reader: Reader, site: Site, job: str) -> Site:
    """Those of the readings or of a design's candidates, and those to predict."""
    case, wanted = site.case, site.case.predictions
    site = _with_candidates(reader, site) if job == "design" else _with_rows(reader, site, job)
    if not (wanted and job == "run"):
        return site
    places = _places(reader, site, wanted.path, "predictions.path", wanted.sheet)
    rows = Rows.regular(len(places), site.clock.listed(wanted.times, _key(case, "predictions.times")))
    return replace(
        site, sites=site.sites.join(places), rows=site.rows.join(rows, len(site.sites)), predicted=len(rows)
    )


def _default_spacing(mesh: Mesh) -> float:
    return float(mesh.extent.min()) / 25


def _key(case: Case, key: str) -> str:
    return f"{case.file or 'case'}: {key}"


def _listed_times(site: Site) -> Array:
    case, clock = site.case, site.clock
    if case.sensors.times is None:
        raise case.refuse(
            "sensors.times", "is missing. List the times of the readings, or give readings.path."
        )
    times = clock.listed(case.sensors.times, _key(case, "sensors.times"))
    times = times + case.sensors.after_stamp * case.sensors.window
    if not clock.covers(times - case.sensors.window).all():
        raise case.refuse(
            "sensors.window", "the first window opens before the run. Start sensors.times later."
        )
    if not clock.covers(times).all():
        raise case.refuse(
            "sensors.window", "the last window closes after the run. Stop sensors.times sooner."
        )
    return times


def _listed_rows(site: Site, most_periods: float = np.inf) -> Rows:
    if site.weather and site.case.sensors.times is None:
        return air.period_rows(site, most_periods)
    return Rows.regular(len(site.sites), _listed_times(site), site.case.sensors.window)


def _with_rows(reader: Reader, site: Site, job: str) -> Site:
    case, clock, dimension = site.case, site.clock, site.mesh.dimension
    # Only a run needs measured values. The other jobs take times from them when the case lists none.
    from_file = case.readings.path is not None and (job == "run" or case.sensors.times is None)
    measured = read_readings(reader, site.sites.names) if from_file else None
    if case.sensors.operator != "stencil":
        return replace(site, rows=measured.rows if measured else _listed_rows(site), measured=measured)
    if measured and measured.censored.any():
        raise case.refuse("sensors.operator", "a stencil cannot difference non-detects. Use point readings.")
    times = np.unique(measured.rows.time) if measured else _listed_times(site)
    gaps = np.diff(times)[np.diff(times) > clock.slack]
    lag = case.sensors.lag or float(
        gaps.min(initial=np.inf) if measured else min(gaps.min(initial=np.inf), np.diff(clock.nodes)[0])
    )
    rows = (
        measured.rows
        if measured
        else cluster_rows(len(site.sites) // (2 * dimension + 1), dimension, times, lag, clock)
    )
    stencil = (
        Stencil.among(rows, dimension, case.sensors.spacing or _default_spacing(site.mesh), lag, clock)
        if lag < np.inf
        else None
    )
    if stencil is None or not len(stencil.members):
        raise case.refuse(
            "sensors.lag",
            "no time has readings from a whole cluster, and from its centre one lag before and after. "
            "Correct it.",
        )
    return replace(site, rows=rows, measured=measured, stencil=stencil)


def _with_candidates(reader: Reader, site: Site) -> Site:
    case, mesh, design = site.case, site.mesh, site.case.design
    assert design is not None
    if design.grid:
        counts = np.maximum(np.round(mesh.extent / design.grid, 6) // 1, 1)
        if counts.prod() > MOST_CANDIDATES:
            raise case.refuse("design.grid", f"gives more than {MOST_CANDIDATES:,} sites. Raise it.")
        axes = [
            length / 2 + design.grid * (np.arange(count) - (count - 1) / 2)
            for length, count in zip(mesh.extent, counts, strict=True)
        ]
        points = mesh.origin + np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(
            -1, mesh.dimension
        )
        if site.weather:
            points = np.column_stack([points, np.full(len(points), case.nominal().flow.height)])
        names = [f"site-{index + 1}" for index in range(len(points))]
        candidates = Sites.points(names, points).take(site.holds(points))
    else:
        candidates = _places(reader, site, design.candidates, "design.candidates", design.sheet)
    allowed = np.ones(len(candidates), dtype=bool)
    for index, corners in enumerate(design.forbidden):
        if {len(corner) for corner in corners} not in ({mesh.dimension}, {site.dimension}):
            raise case.refuse(
                f"design.forbidden[{index}]", f"needs corners with {mesh.dimension} coordinates."
            )
        for ends in (own[:, : len(corners[0])] for own in (candidates.start, candidates.end)):
            allowed &= ~((ends >= np.min(corners, axis=0)) & (ends <= np.max(corners, axis=0))).all(1)
    for start, end in zip(site.sites.start, site.sites.end, strict=True):
        allowed &= np.abs(candidates.start - start).max(1) + np.abs(candidates.end - end).max(1) > mesh.slack
    candidates = candidates.take(allowed)
    if (design.count or 1) > len(candidates):
        raise case.refuse(
            "design.count",
            f"asks for {design.count or 1} sensors, but only {len(candidates)} sites are free. Lower it.",
        )
    if design.budget and design.budget < candidates.cost.min():
        raise case.refuse(
            "design.budget", f"buys no sensor: the cheapest costs {candidates.cost.min():g}. Raise it."
        )
    site = replace(site, sites=site.sites.join(candidates))
    return replace(site, rows=_listed_rows(site, min(DESIGN_PERIODS, DESIGN_ROWS / len(site.sites))))


def _with_maps(reader: Reader, maps: Maps) -> Site:
    case, clock = reader.case, reader.clock
    if maps.units and maps.units != (case.units and case.units.text):
        raise case.refuse(
            "units", f"the maps were exported in {maps.units}. State the same, or export them again."
        )
    for name in case.sources:
        if name not in maps.sources and case.sources[name].known is None:
            raise case.refuse(
                f"sources.{name}", f"the maps have no such source. {suggest(name, maps.sources)}"
            )
        if name in maps.sources and case.sources[name].known is not None:
            raise case.refuse(
                f"sources.{name}.known", "the maps leave this source unknown. Export them again."
            )
    known = case.initial.known
    if maps.level is not None and known is not None and not (isinstance(known, float) and known == 0):
        raise case.refuse("initial.known", "the maps leave the initial state unknown. Export them again.")
    if clock.nodes.shape != maps.nodes.shape or np.abs(clock.nodes - maps.nodes).max() > clock.slack:
        raise case.refuse(
            "time", "differs from the time nodes of the maps. Export them again, or remove [time]."
        )
    names, site = np.unique(maps.sensor, return_inverse=True)
    order = np.lexsort((maps.window, maps.time, site))
    rows, measured = Rows(site, maps.time, maps.window).take(order), None
    if case.readings.path is not None:
        ends = min(clock.nodes[0], (maps.time - maps.window).min()), max(clock.nodes[-1], maps.time.max())
        span = replace(clock, nodes=np.array(ends))
        measured = read_readings(replace(reader, clock=span), names)
        order = order[_matching_rows(case, measured, rows, names, span.slack)]
        rows = measured.rows
    return Site(
        case,
        clock,
        Sites.points(names, np.zeros((len(names), 0))),
        rows,
        maps=replace(maps, initial_map=[]).take(order),
        measured=measured,
        placed=len(names),
    )


def _matching_rows(case: Case, measured: Measured, rows: Rows, names: Array, slack: float) -> Array:
    matches, offered = np.zeros(len(measured.rows), dtype=int), groups(rows.site)
    for site, wanted in groups(measured.rows.site).items():
        place = np.searchsorted(rows.time[offered[site]], measured.rows.time[wanted] - 100 * slack)
        matches[wanted] = offered[site][np.minimum(place, len(offered[site]) - 1)]
    wrong = np.abs(rows.time[matches] - measured.rows.time) > 100 * slack
    wrong |= (measured.rows.window > 0) & (np.abs(rows.window[matches] - measured.rows.window) > 100 * slack)
    if wrong.any():
        at = int(np.argmax(wrong))
        assert measured.line is not None
        raise case.refuse(
            "readings.path",
            f"row {measured.line[at]}: the maps have no row for '{names[measured.rows.site[at]]}' at that "
            "time and window. Export them again.",
        )
    return matches
