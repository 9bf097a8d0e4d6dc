"""Where sources are, as tables: each one's region, and what a search has found."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..arrays import Array
from ..case.inputs import AXES
from ..inference.formulation import Formulation
from ..inference.posterior import Search
from ..results import Results
from ..site import Site
from . import summaries

BINS = {1: 120, 2: 60, 3: 24}


def _boxes(centres: Array, sizes: Array) -> dict[str, Array]:
    return dict(zip(AXES, centres.T, strict=False)) | dict(zip(("dx", "dy", "dz"), sizes.T, strict=False))


def cell_table(centres: Array) -> pd.DataFrame:
    """Of a regular grid."""
    sizes = [np.diff(np.unique(own)).min() if np.ptp(own) else 0.0 for own in centres.T]
    return pd.DataFrame(_boxes(centres, np.broadcast_to(sizes, centres.shape)))


def region(name: str, places: Array) -> pd.DataFrame:
    """A histogram of draws of a place, (chains, draws, axes), smoothed as much as best predicts each chain
    from the others. Draws that lack the source are NaN."""
    from scipy.ndimage import gaussian_filter

    chain, points = np.nonzero(there := ~np.isnan(places[..., 0]))[0], places[there]
    axes = np.flatnonzero(np.ptp(points, axis=0) > 0) if len(np.unique(points, axis=0)) > 1 else np.arange(1)
    shape = (BINS[len(axes)],) * len(axes)
    low, size = points[:, axes].min(0), np.ptp(points[:, axes], axis=0) + 1e-12
    low, size = low - 0.15 * size, 1.3 * size / shape
    counts = np.zeros((len(places), *shape))
    np.add.at(counts, (chain, *((points[:, axes] - low) // size).astype(int).T), 1)
    options = [
        gaussian_filter(counts, [0, *[width] * len(axes)])
        for width in shape[0] * np.geomspace(0.004, 0.08, 8)
    ]
    smooth = max(options, key=lambda own: np.sum(counts * np.log(own.sum(0) - own + 1e-3))).sum(0).ravel()
    kept = np.flatnonzero(smooth > 1e-4 * smooth.max())
    probability = smooth[kept] / smooth[kept].sum()
    centres, sizes = np.tile(points[0], (len(kept), 1)), np.zeros((len(kept), points.shape[1]))
    centres[:, axes], sizes[:, axes] = low + size * (np.transpose(np.unravel_index(kept, shape)) + 0.5), size
    order, in_region = np.argsort(-probability, kind="stable"), np.zeros(len(kept), dtype=bool)
    in_region[order] = np.cumsum(probability[order]) - probability[order] < 0.95
    return pd.DataFrame(
        {"source": name, **_boxes(centres, sizes), "probability": probability, "in_region": in_region}
    )


def with_places(results: Results, site: Site, form: Formulation, search: Search | None) -> Results:
    """With the region of every source whose place is unknown, and with all that a search adds."""
    places: dict[str, Array] = {}
    for key, (name, axis) in site.case.uncertain_places().items():
        draws = results.parameter_samples[key]
        own = places.setdefault(
            name, np.tile(np.array(site.case.nominal().sources[name].centre), (*draws.shape, 1))
        )
        own[..., axis] = draws
    if search:
        results = _with_found(results, site, form, search)
        places |= results.place_samples
    regions = [region(name, own) for name, own in places.items()]
    return replace(results, location=pd.concat(regions, ignore_index=True) if regions else None)


def _with_found(results: Results, site: Site, form: Formulation, search: Search) -> Results:
    """A found source's rows are given that it is there."""
    assert site.case.search and form.search_on is not None
    nodes, method, source = form.maps.nodes, results.methods["method"].iloc[0], site.case.search.source
    tables = {name: [getattr(results, name)] for name in ("sources", "totals", "rates", "timing")}
    samples, totals, places, rows = dict(results.samples), dict(results.total_samples), {}, []
    unconstrained, factor = (
        dict(results.unconstrained),
        (site.case.units and site.case.units.total_factor) or 1.0,
    )
    for number, own in enumerate(search.found, 1):
        name, there, weights = (
            f"found {number}",
            ~np.isnan(own.places[..., 0]),
            factor * own.periods.weights[0],
        )
        samples[name], totals[name], places[name] = own.histories, own.histories @ weights, own.places
        draws, labels = own.histories[there], {"method": method, "source": name}
        total = {"probability": there.mean(), "period": [summaries.period(nodes, weights)], "budget": None}
        visible = own.periods.visible[0]
        rate, timing = summaries.release_rows(name, source, draws, nodes, weights, visible, form.search_on)
        tables["sources"].append(pd.DataFrame(labels | {"time": nodes} | summaries.summary(draws)))
        tables["totals"].append(pd.DataFrame(labels | summaries.summary(draws @ weights[:, None]) | total))
        tables["rates"].append(rate)
        tables["timing"].append(timing)
        unconstrained[name] = summaries.stretches(
            nodes, ~visible & (form.search_on > 0) & (not source.constant)
        )
        rows.append([name, there.mean(), *own.places[there].mean(0)])
    joined = {name: summaries.stacked(parts) for name, parts in tables.items()}
    return replace(
        results,
        **joined,  # type: ignore[arg-type]
        samples=samples,
        total_samples=totals,
        place_samples=places,
        unconstrained=unconstrained,
        found=pd.DataFrame(rows, columns=["source", "probability", *AXES[: search.cells.shape[1]]]),
        count_samples=search.counts,
        search_map=_search_map(search),
    )


def _search_map(search: Search) -> pd.DataFrame:
    from scipy.spatial import KDTree

    nearest = KDTree(search.cells).query(search.places)[1]
    expected = np.bincount(nearest, minlength=len(search.cells)) / search.counts.size
    return cell_table(search.cells).assign(sources=expected, smallest_rate=search.smallest)
