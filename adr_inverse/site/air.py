"""A site on open ground: its wind, the readings that the wind explains, and the nodes of its histories."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sparse

from ..arrays import Array
from ..case import Case
from ..case.inputs import Rows, Sites
from ..case.reader import Reader
from ..case.readings import Measured
from ..case.wind import read_wind
from ..meshing.box import mesh_box
from ..meshing.mesh import Mesh
from .site import Site
from .weather import CALM_MEANS, Weather

MOST_NODES = 200  # unless the case states its steps
GAP_NODES = 20  # over a whole run that had no readings
SEVERAL = 3  # readings of a sensor in a period
ALOFT = 8.0  # m
FARTHEST = 5000.0  # m across a site: beyond it, a plume has left the surface layer


def overlaps(starts: Array, ends: Array, lower: Array, upper: Array) -> Any:
    """The share of each stretch of time that lies in each of the ordered, separate periods from `lower` to
    `upper`: sparse, (stretches, periods)."""
    first, last = upper.searchsorted(starts, "right"), lower.searchsorted(ends)
    counts = np.maximum(last - first, 0)
    row = np.repeat(np.arange(len(starts)), counts)
    period = first[row] + np.arange(len(row)) - np.repeat(np.cumsum(counts) - counts, counts)
    shared = np.minimum(ends[row], upper[period]) - np.maximum(starts[row], lower[period])
    shares = shared / (ends - starts)[row]
    kept = shares > 1e-6
    return sparse.csr_array((shares[kept], (row[kept], period[kept])), shape=(len(starts), len(lower)))


def windows(site: Site) -> tuple[Array, Array]:
    """Each row's start and end. A reading with no window belongs to the instant before its time."""
    rows, instant = site.rows, 10 * site.clock.slack
    end = np.maximum(rows.time - instant * (rows.window == 0), site.clock.nodes[0] + instant)
    return end - np.maximum(rows.window, instant), end


def read_weather(reader: Reader) -> Weather:
    """Of the periods that touch the run."""
    case, clock = reader.case, reader.clock
    weather = Weather.of(read_wind(reader), clock.seconds)
    within = (weather.end > clock.nodes[0] - clock.slack) & (weather.start < clock.nodes[-1])
    if not within.any():
        covered = f"{clock.label(weather.start[0])} to {clock.label(weather.end[-1])}"
        raise case.refuse("flow.path", f"the wind ({covered}) misses the run ({clock.span}). Correct one.")
    return weather.take(within)


def period_rows(site: Site, most: float) -> Rows:
    """For a case that lists no times: a reading from each site in each period, or in about `most` of them."""
    assert site.weather is not None
    own = site.weather
    whole = np.flatnonzero(site.clock.covers(own.start) & site.clock.covers(own.end))
    whole = whole[:: int(len(whole) // most) + 1]
    rows = Rows.regular(len(site.sites), own.end[whole])
    return replace(rows, window=np.tile((own.end - own.start)[whole], len(site.sites)))


def in_the_wind(reader: Reader, site: Site, quiet: bool) -> Site:
    """Without the rows that fall in calms or in gaps of the wind, and with nodes that follow the rest. A
    `quiet` job has no readings to lose in calms."""
    weather, case, count = site.weather, site.case, len(site.rows) - site.predicted
    assert weather is not None
    shares = overlaps(*windows(site), weather.start, weather.end)
    usable, calm = shares @ ~weather.calm >= 0.5, shares.sum(1) >= 0.5
    aside = {"calm": int(np.sum((calm & ~usable)[:count])), "no wind": int(np.sum(~calm[:count]))}
    name = Path(str(case.flow.path)).name if isinstance(case.flow.path, str | Path) else "flow.path"
    if not usable[:count].any():
        if not aside["calm"]:
            raise case.refuse(
                "flow.path", "every reading falls in a gap of the wind. Check their dates and zones."
            )
        raise case.refuse(
            "flow.path", f"every reading falls in a calm: {CALM_MEANS}. Check those columns' units."
        )
    if aside["calm"] and not quiet:
        periods = len(np.unique(shares[np.flatnonzero(calm & ~usable)].indices))
        reader.warnings.append(
            f"{name}: no steady plume forms in a calm, so {aside['calm']:,} of the {count:,} readings are "
            f"set aside. They fall in {periods:,} period{'s' * (periods > 1)}."
        )
    if aside["no wind"]:
        reader.warnings.append(
            f"{name}: it has no wind for {aside['no wind']:,} readings, of {count:,}. They are set aside."
        )
    if lost := int(np.sum(~usable[count:])):
        reader.warnings.append(
            f"{lost:,} predictions fall in calms or in gaps of the wind, and are left out."
        )
    site = replace(
        site,
        rows=site.rows.take(usable),
        measured=site.measured and site.measured.take(usable[:count]),
        predicted=site.predicted - lost,
        set_aside=aside,
    )
    site = _by_period(reader, site, weather)
    return replace(site, clock=replace(site.clock, nodes=_nodes(site, weather)))


def _by_period(reader: Reader, site: Site, weather: Weather) -> Site:
    """With a sensor's several readings in a period as their mean, which is all that the period's wind
    explains. Among detections, a non-detect counts as half of its limit."""
    if (given := site.measured) is None:
        return site
    start, end = (own[: len(given.value)] for own in windows(site))
    sd = given.sd if given.sd is not None else site.case.readings.noise_sd or np.nan
    columns = {
        "start": start,
        "end": end,
        "value": given.value,
        "censored": given.censored,
        "line": given.line,
    }
    rows = pd.DataFrame(columns | {"variance": sd**2, "filled": given.value / (1 + given.censored)})
    periods = rows.groupby([given.rows.site, weather.end.searchsorted((start + end) / 2)])
    if periods.size().median() < SEVERAL:
        return site
    reader.notes.append(
        "The readings are averaged over the wind's periods, each of which holds several of them."
    )
    means, first, last = periods.mean(), periods.min(), periods["end"].max().to_numpy()
    mean = Rows(means.index.get_level_values(0).to_numpy(), last, last - first["start"].to_numpy())
    below, sds = first["censored"].to_numpy(), np.sqrt((means["variance"] / periods.size()).to_numpy())
    value, line = np.where(below, means["value"], means["filled"]), first["line"].to_numpy()
    measured = Measured(mean, value, below, None if np.isnan(sds).all() else sds, line, given.dropped)
    return replace(site, measured=measured, rows=mean.join(site.rows.take(slice(len(rows), None))))


def check_heights(case: Case, sites: Sites) -> None:
    """Elevations of a low site would pass for heights."""
    nominal: Any = case.nominal()
    heights = [own.centre[2] for own in nominal.sources.values()] + [*sites.start[:, 2], *sites.end[:, 2]]
    lowest = min(heights + ([case.search.corners[0][2]] if case.search else []))
    if lowest > max(ALOFT / case.metre, 3 * nominal.flow.height):
        raise case.refuse(
            "flow.height",
            f"is {nominal.flow.height:g}, but no sensor or source has a z below {lowest:g}. Give z as the "
            "height above the ground, and not as an elevation.",
        )


def _nodes(site: Site, weather: Weather) -> Array:
    """Evenly spaced where there are readings, and few in the gaps between them. Unless the case states its
    steps, a node stands for a whole number of the wind's periods."""
    (start, end), (opens, closes) = site.clock.nodes[[0, -1]], windows(site)

    def kept(lattice: Array) -> Array:
        edges = (lattice[1:] + lattice[:-1]) / 2
        opened, closed = (
            np.bincount(edges.searchsorted(own), minlength=len(lattice)) for own in (opens, closes)
        )
        read = np.cumsum(opened) > np.cumsum(closed) - closed
        near = np.convolve(read, np.ones(3))[1:-1] > 0
        near[:: len(lattice) // GAP_NODES + 1] = near[-1] = True
        return lattice[near]

    assert site.case.time is not None
    if "steps" in site.case.time.model_fields_set:
        return kept(site.clock.nodes)
    period = max(float(np.median(weather.end - weather.start)), float(np.median(site.rows.window)))
    count = 1
    while True:
        step = count * period
        first = start + (weather.end[0] + step / 2 - start - step / 4) % step + step / 4
        nodes = kept(np.r_[start, np.arange(first, end - step / 4, step), end])
        if len(nodes) <= MOST_NODES:
            return nodes
        count = max(count + 1, int(1.1 * count))


def ground(case: Case, sites: Sites) -> Mesh:
    """A plan of the site, for drawing and for a grid of candidates. It holds all that the case places."""
    points = [*sites.start, *sites.end, *(own.centre for own in case.nominal().sources.values())]
    points += [*(case.search.box if case.search else ()), *((case.domain and case.domain.box) or ())]
    corners = np.array([point[:2] for point in points], dtype=float)
    lower, upper = corners.min(0), corners.max(0)
    if (across := float(np.linalg.norm(upper - lower))) * case.metre > FARTHEST:
        raise case.refuse(
            "flow.kind",
            f"a surface layer holds over {FARTHEST / 1000:g} km at most, but the sensors and the sources lie "
            f"{across * case.metre / 1000:,.3g} km apart. Give all in the same coordinates.",
        )
    if not case.domain and across < 0.1 and np.abs(upper).max() > 1 and (np.abs(upper) < [360, 90]).all():
        raise case.refuse("domain.crs", 'the places look like degrees. Set domain.crs = "EPSG:4326".')
    margin = max(0.1 * across, 5 / case.metre)
    return mesh_box(np.array([lower - margin, upper + margin]), np.zeros(0), across + 2 * margin)
