"""Readings that are far denser than the time steps, as their means over equal bins."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from ..arrays import Array, groups
from ..case.inputs import Rows
from ..case.readings import Measured
from .site import Site

FEWEST = 4  # readings in a bin
UNEVEN = 1.5  # times a plain mean's variance, beyond which a bin's readings do not cover it
BLUR = 1.4  # sds of a response, over which a mean loses little of it
MOST_MERGED = 4
SPIKE = 6.0  # sds of the noise, from the running median
SMOOTH = 3.0  # readings in one sd of the sharpest response, from which on no release looks like a spike


def spacings(measured: Measured) -> dict[int, float]:
    """The usual time between each sensor's readings."""
    found = {}
    for sensor, rows in groups(measured.rows.site).items():
        gaps = np.diff(measured.rows.time[rows])
        found[sensor] = float(np.median(gaps[gaps > 0])) if gaps.any() else np.inf
    return found


def spike_scores(measured: Measured, widths: Array) -> Array:
    """Each reading's distance from the median of seven, in sds of the noise about it. Zero at a sensor whose
    responses, with an sd of `widths`, could be as brief as a spike."""
    scores, spacing = np.zeros(len(measured.value)), spacings(measured)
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


def averaged(site: Site, bins: int, widths: Array) -> Site:
    """With a mean for each of so many `bins` that a sensor's readings cover, and without its spikes. Bins are
    merged as far as the `widths` of its responses allow. Other readings stay as they are. A mean of
    non-detects alone is one too; else they count as half their limit."""
    given, edges = site.measured, np.linspace(site.clock.nodes[0], site.clock.nodes[-1], bins + 1)
    assert given is not None
    scores, unit = spike_scores(given, widths), edges[1] - edges[0]
    spikes, own = np.flatnonzero(np.abs(scores) > SPIKE), given.take(np.abs(scores) <= SPIKE)
    middle = own.rows.time - own.rows.window / 2
    merged = np.clip(np.nan_to_num(BLUR * widths / unit, posinf=1), 1, MOST_MERGED).astype(int)[own.rows.site]
    cell = (edges.searchsorted(middle - site.clock.slack) - 1).clip(0, bins - 1) // merged * merged
    last = np.minimum(cell + merged, bins)
    width = unit * (last - cell)
    brief = np.flatnonzero(own.rows.window <= width / FEWEST + site.clock.slack)
    _, first, group = np.unique((own.rows.site * bins + cell)[brief], return_index=True, return_inverse=True)
    stated = own.sd if own.sd is not None else site.case.readings.noise_sd
    variance = np.broadcast_to(np.square(1.0 if stated is None else stated), len(middle))
    weights = _weights(group, (2 * (middle - edges[cell]) / width - 1)[brief], 1 / variance[brief])

    def sums(values: Array) -> Array:
        return np.bincount(group, values, len(first))

    spread, below = sums(weights**2 * variance[brief]), sums(~own.censored[brief]) == 0
    covered = (sums(np.ones(len(brief))) >= FEWEST) & (spread * sums(1 / variance[brief]) <= UNEVEN)
    if covered[group].sum() < len(middle) / 2:
        return site
    values = own.value[brief] / (1 + (own.censored[brief] & ~below[group]))
    like, kept = brief[first[covered]], np.ones(len(middle), dtype=bool)
    kept[brief[covered[group]]] = False
    assert own.line is not None and given.line is not None
    means = Rows(own.rows.site[like], edges[last[like]], width[like])
    measured = Measured(
        own.rows.take(kept).join(means),
        np.r_[own.value[kept], sums(weights * values)[covered]],
        np.r_[own.censored[kept], below[covered]],
        np.sqrt(np.r_[variance[kept], spread[covered]]),
        np.r_[own.line[kept], own.line[like]],
        given.dropped,
        relative=stated is None,
    )
    measured = measured.take(np.lexsort((measured.rows.time, measured.rows.site)))
    lengths = site.clock.duration(width[like].min()) + " or more" * bool(np.ptp(width[like]))
    note = (
        f"{len(middle) - kept.sum():,} readings are far denser than the steps, and are fitted as "
        f"{len(like):,} means over {lengths}."
    )
    columns = {"row": given.line, "sensor": given.rows.site, "time": given.rows.time, "value": given.value}
    table = pd.DataFrame({name: column[spikes] for name, column in (columns | {"residual": scores}).items()})
    return replace(
        site,
        measured=measured,
        rows=measured.rows.join(site.rows.take(slice(len(scores), None))),
        spikes=table.assign(sensor=site.sites.names[table["sensor"]]),
        notes=(*site.notes, note),
    )
