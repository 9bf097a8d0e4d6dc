"""Readings that are far denser than the time steps, as their means over equal bins."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..arrays import Array, groups
from ..case.inputs import Rows
from ..case.readings import Measured
from .site import Site

FEWEST = 4  # readings in a bin
UNEVEN = 1.5  # times a plain mean's variance, beyond which a bin's readings do not cover it
BLUR = 1.4  # sds of a response, over which a mean loses little of it
MOST_MERGED = 4
BESIDE_GAPS = 6  # times shorter bins take what is left of a bin that is not covered
SPIKE = 6.0  # sds of the noise, from the running median
SMOOTH = 3.0  # readings in one sd of the sharpest response, from which on no release looks like a spike


def spike_scores(measured: Measured, widths: Array) -> Array:
    """Each reading's distance from the median of seven, in sds of the noise about it. Zero at a sensor whose
    responses, with an sd of `widths`, could be as brief as a spike."""
    from scipy.ndimage import median_filter

    scores, spacing = np.zeros(len(measured.value)), measured.spacings
    for sensor, rows in groups(measured.rows.site).items():
        values = measured.value[rows := rows[~measured.censored[rows]]]
        jumps = np.abs(np.diff(values, prepend=values[:1]))
        if widths[sensor] >= SMOOTH * spacing[sensor] and jumps.any():
            least = np.median(jumps) or jumps[jumps > 0].min()  # readings may be rounded
            sd = 1.05 * np.maximum(median_filter(jumps, 15, mode="mirror"), least)
            own = (values - median_filter(values, 7, mode="mirror")) / sd
            # Across a gap in the record, neighbours need not be alike.
            times = np.pad(measured.rows.time[rows], 3, constant_values=(-np.inf, np.inf))
            scores[rows] = own * (times[6:] - times[:-6] <= 12 * spacing[sensor])
    return scores


def _weights(group: Array, place: Array, precision: Array) -> Array:
    """For readings at a `place` from −1 to 1 in their bin: the weights of least variance that give the bin's
    mean exactly for any parabola."""
    basis = np.array([np.ones(len(place)), place, place**2 - 1 / 3])
    gram = np.array([[np.bincount(group, precision * a * b) for a in basis] for b in basis]).T
    gram += 1e-12 * gram[:, :1, :1] * np.eye(3)
    return precision * np.einsum("ik,ki->i", np.linalg.inv(gram)[:, 0][group], basis)


def _means(given: Measured, edges: Array, merged: Array, slack: float) -> Measured:
    """With a mean for each bin that a sensor's readings cover. A bin spans so many of the even `edges` as the
    sensor has `merged`. A mean of non-detects alone is one too; else they count as half their limit."""
    assert given.sd is not None and given.line is not None
    rows, bins = given.rows, len(edges) - 1
    middle, merged = rows.time - rows.window / 2, merged[rows.site]
    cell = (edges.searchsorted(middle - slack) - 1).clip(0, bins - 1) // merged * merged
    last = np.minimum(cell + merged, bins)
    width = (edges[1] - edges[0]) * (last - cell)
    brief = np.flatnonzero(rows.window <= width / FEWEST + slack)
    if not len(brief):
        return given
    _, first, group = np.unique((rows.site * bins + cell)[brief], return_index=True, return_inverse=True)
    variance, censored = given.sd[brief] ** 2, given.censored[brief]
    weights = _weights(group, (2 * (middle - edges[cell]) / width - 1)[brief], 1 / variance)
    spread, below = np.bincount(group, weights**2 * variance), np.bincount(group, ~censored) == 0
    covered = (np.bincount(group) >= FEWEST) & (spread * np.bincount(group, 1 / variance) <= UNEVEN)
    values = np.bincount(group, weights * given.value[brief] / (1 + (censored & ~below[group])))
    like, kept = brief[first[covered]], np.ones(len(middle), dtype=bool)
    kept[brief[covered[group]]] = False
    found = replace(
        given,
        rows=rows.take(kept).join(Rows(rows.site[like], edges[last[like]], width[like])),
        value=np.r_[given.value[kept], values[covered]],
        censored=np.r_[given.censored[kept], below[covered]],
        sd=np.r_[given.sd[kept], np.sqrt(spread[covered])],
        line=np.r_[given.line[kept], given.line[like]],
    )
    return found.take(np.lexsort((found.rows.time, found.rows.site)))


def averaged(site: Site, bins: int, widths: Array) -> Site:
    """With its readings as means over so many `bins`, which are merged as far as the `widths` of each
    sensor's responses allow, and without their spikes. Unchanged if that would not halve their number."""
    given, (start, end) = site.measured, site.clock.nodes[[0, -1]]
    assert given is not None
    scores, stated = (
        spike_scores(given, widths),
        site.case.readings.noise_sd if given.sd is None else given.sd,
    )
    spikes = np.abs(scores) > SPIKE
    found = replace(
        given, sd=np.broadcast_to(1.0 if stated is None else stated, len(scores)), relative=stated is None
    )
    found = found.take(~spikes)
    merged = np.clip(np.nan_to_num(BLUR * widths * bins / (end - start), posinf=1), 1, MOST_MERGED).astype(
        int
    )
    for count, own in ((bins, merged), (BESIDE_GAPS * bins, np.ones_like(merged))):
        found = _means(found, np.linspace(start, end, count + 1), own, site.clock.slack)
    if 2 * len(found.rows) > len(scores):
        return site
    columns = {"row": given.line, "sensor": given.rows.site, "time": given.rows.time, "value": given.value}
    table = pd.DataFrame(columns | {"residual": scores}, copy=False)[spikes]
    usual = site.clock.duration(np.median(found.rows.window))
    note = (
        f"The {len(scores):,} readings are far denser than the steps, so they are fitted as "
        f"{len(found.rows):,} means, typically over {usual}."
    )
    return replace(
        site,
        measured=found,
        rows=found.rows.join(site.rows.take(slice(len(scores), None))),
        spikes=table.assign(sensor=site.sites.names[table["sensor"]]),
        notes=(*site.notes, note),
    )
