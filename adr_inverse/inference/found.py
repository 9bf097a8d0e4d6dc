"""What a search has found. Its draws have sources in no order, so they are grouped by their places."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ..arrays import Array, groups
from ..design.detection import DETECTABLE
from .conditional import Conditional
from .formulation import Formulation
from .model import Sighting
from .posterior import Found, Periods, Search, accuracy_factors
from .sampler import Sample, typical

SEEN = 3.0  # times the noise: a fainter source is the prior's, and is not counted
LISTED = 0.15  # the least probability of a source that is listed
GATE = 4.5  # sds of a group, within which a place belongs to it


def _seen(form: Formulation, sample: Sample) -> list[list[Sighting]]:
    """For each draw of each chain. Under a wind, a source is a random way from where its plume begins, which
    no reading can reveal."""
    assert form.case.search is not None
    rng, corners = np.random.default_rng([form.case.inference.seed, 11]), np.array(form.case.search.corners)
    sd = form.plumes.displacement * np.array([1, 1, 0]) if form.plumes and form.errors else 0.0
    return [
        [
            replace(own, place=np.clip(own.place + sd * rng.standard_normal(len(own.place)), *corners))
            for own in draw.found
            if own.significance >= SEEN
        ]
        for chain in sample.draws
        for draw in chain
    ]


@dataclass(frozen=True)
class _Points:
    """Places, scaled by the box, each of one `draw`."""

    places: Array
    draw: Array

    def nearest(self, among: Array, distances: Array) -> Array:
        """Of those, each draw's nearest, in order of distance."""
        among = among[np.argsort(distances, kind="stable")]
        return among[np.sort(np.unique(self.draw[among], return_index=True)[1])]

    def squares(self, members: Array) -> Array:
        """Every point's squared Mahalanobis distance from that group."""
        own = self.places[members]
        covariance, offsets = np.atleast_2d(np.cov(own.T, bias=True)), self.places - own.mean(0)
        covariance += (0.02 * covariance.trace() + 1e-8) * np.eye(len(covariance))
        return np.sum(offsets * np.linalg.solve(covariance, offsets.T).T, axis=1)

    def exchange(self, one: Array, other: Array) -> None:
        """Swap a draw's points in place between two groups, where both then fit better on the whole."""
        _, here, there = np.intersect1d(self.draw[one], self.draw[other], return_indices=True)
        leaning = self.squares(one) - self.squares(other)
        wrong = leaning[one[here]] > leaning[other[there]]
        one[here[wrong]], other[there[wrong]] = other[there[wrong]], one[here[wrong]]

    def group(self, left: Array, core: int) -> Array:
        """Grown from the densest of the points that are `left`, until a gap stops it."""
        from scipy.spatial import KDTree

        places = self.places[left]
        distinct, core = np.unique(places, axis=0), min(core, len(left))
        core = max(round(core * len(distinct) / len(left)), min(len(distinct), 8))
        radii = np.ravel(KDTree(distinct).query(distinct, [core])[0])
        distances = np.linalg.norm(places - distinct[radii.argmin()], axis=1)
        members = self.nearest(
            left[distances <= radii.min() * 1.001], distances[distances <= radii.min() * 1.001]
        )
        for _ in range(50):
            squares = self.squares(members)[left]
            before, members = members, self.nearest(left[squares < GATE**2], squares[squares < GATE**2])
            if len(members) <= len(before):
                break
        return members


def grouped(places: Array, draw: Array, draws: int, fewest: int) -> list[Array]:
    """The positions of each group's `places`, the largest first. A group has at most one from each `draw`.
    Beyond the `fewest`, those that few of the `draws` have are left out."""
    points, left = _Points(places, draw), np.arange(len(places))
    found: list[Array] = []
    while len(left) >= LISTED * draws or (len(left) and len(found) < fewest):
        found.append(points.group(left, draws // 20))
        left = np.setdiff1d(left, found[-1])
    found.sort(key=len, reverse=True)
    for pair in combinations(found, 2):
        points.exchange(*pair)
    return [own for at, own in enumerate(found) if at < fewest or len(own) >= LISTED * draws]


def _groups(form: Formulation, sample: Sample) -> tuple[Array, Array, list[tuple[Array, Array]]]:
    """Each draw's count, all of their places, and each listed source's places and histories as in `Found`."""
    assert form.case.search is not None
    seen, shape = _seen(form, sample), (len(sample.draws), len(sample.draws[0]))
    counts, sightings = np.array([len(own) for own in seen]), [each for own in seen for each in own]
    draw, (lower, upper) = np.repeat(np.arange(len(seen)), counts), np.array(form.case.search.corners)
    places, found = np.reshape([each.place for each in sightings], (len(draw), len(lower))), []
    factors = accuracy_factors(form.accuracy, shape, form.case.inference.seed).reshape(-1, 1)
    scaled = (places - lower)[:, upper > lower] / (upper - lower).max()
    for members in grouped(scaled, draw, len(seen), int(np.bincount(counts).argmax())):
        own, histories = np.full((len(seen), len(lower)), np.nan), np.zeros((len(seen), len(form.maps.nodes)))
        own[draw[members]], histories[draw[members]] = (
            places[members],
            [sightings[at].history for at in members],
        )
        found.append((own.reshape(*shape, -1), (factors * histories).reshape(*shape, -1)))
    return counts.reshape(shape), places, found


def monitored(form: Formulation, sample: Sample) -> Array:
    """By which the chains are judged, (chains, draws, k): for each listed source, the sum of its history and
    then its coordinates. In the draws that lack it, those are zero and their medians."""
    columns = [np.zeros((len(sample.draws), len(sample.draws[0]), 0))]
    for places, histories in _groups(form, sample)[2] if form.case.search else ():
        filled = np.where(np.isnan(places), np.nanmedian(places, axis=(0, 1)), places)
        columns += [histories.sum(2, keepdims=True), filled]
    return np.dstack(columns)


def search_of(form: Formulation, sample: Sample) -> Search:
    assert form.case.search is not None
    slot, (chain, usual) = sample.model.responses.places.slots[0], typical(sample)
    given, survey = Conditional(sample.model, usual.state, chain.reference), sample.model.surveys[slot]
    (counts, every, listed), sensors, found = (
        _groups(form, sample),
        groups(form.observations.sensor).values(),
        [],
    )
    for places, histories in listed:
        there = places[~np.isnan(places[..., 0])]
        view = given.design.frame.view(slot, there[np.linalg.norm(there - there.mean(0), axis=1).argmin()])
        assert view is not None
        matrix = view.dense()
        views = [np.linalg.norm(matrix[rows], axis=0)[None] for rows in sensors]
        found.append(
            Found(places, histories, Periods.of(views, form.maps.nodes, [True], [form.case.search.constant]))
        )
    lasting = given.whitening.covariance.whiten(survey.columns.sum(1).T.astype(float))
    information = np.sum(lasting**2, 0) - np.sum(given.unexplained(lasting, given.singles)[0] ** 2, 0)
    with np.errstate(divide="ignore"):
        smallest = DETECTABLE / (survey.norms * np.sqrt(information.clip(0)))
    cells = survey.centres[survey.inside]
    return Search(counts, found, every, monitored(form, sample), cells, smallest[survey.inside])
