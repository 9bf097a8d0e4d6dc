"""What a search has found. Its draws have sources in no order, so they are grouped by their places."""

from dataclasses import dataclass, replace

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
    """For each draw of each chain. Under a wind, a source is a random way from where its plume begins, which no
    reading can reveal."""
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


def monitored(form: Formulation, found: Sample) -> Array:
    """Quantities that need no labels, (chains, draws, k): the sum of the sources' histories, and the mean of
    their places, each weighted by the square of its significance."""
    places = found.model.responses.places
    if not places.slots:
        return np.zeros((len(found.draws), len(found.draws[0]), 0))
    own = places.of[places.slots[0]]
    middle = own.at(np.zeros(len(own.axes)))

    def quantities(sightings: list[Sighting]) -> Array:
        moment = sum((each.significance**2 * (each.place - middle) for each in sightings), 0 * middle)
        weight = sum(each.significance**2 for each in sightings) or 1.0
        return np.r_[sum(each.history.sum() for each in sightings), moment[own.axes] / weight]

    values = np.reshape([*map(quantities, _seen(form, found))], (len(found.draws), len(found.draws[0]), -1))
    values[..., :1] *= accuracy_factors(form.accuracy, values.shape[:2], form.case.inference.seed)
    return values


@dataclass(frozen=True)
class _Points:
    """Places, scaled by the box, each of one `draw`."""

    places: Array
    draw: Array

    def nearest(self, among: Array, distances: Array) -> Array:
        """Of those, each draw's nearest, in order of distance."""
        among = among[np.argsort(distances, kind="stable")]
        return among[np.sort(np.unique(self.draw[among], return_index=True)[1])]

    def group(self, left: Array, core: int) -> Array:
        """Grown from the densest of the points that are `left`, until a gap stops it."""
        from scipy.spatial import KDTree

        places = self.places[left]
        distinct, core = np.unique(places, axis=0), min(core, len(left))
        core = max(round(core * len(distinct) / len(left)), min(len(distinct), 8))
        radii = KDTree(distinct).query(distinct, [core])[0][:, 0]
        distances = np.linalg.norm(places - distinct[radii.argmin()], axis=1)
        members = self.nearest(left[distances <= radii.min() * 1.001], distances[distances <= radii.min() * 1.001])
        for _ in range(50):
            own = self.places[members]
            covariance = np.atleast_2d(np.cov(own.T, bias=True))
            covariance += (0.02 * covariance.trace() + 1e-8) * np.eye(len(covariance))
            offsets = places - own.mean(0)
            squares = np.sum(offsets * np.linalg.solve(covariance, offsets.T).T, axis=1)
            before, members = members, self.nearest(left[squares < GATE**2], squares[squares < GATE**2])
            if len(members) <= len(before):
                break
        return members


def grouped(places: Array, draw: Array, draws: int, fewest: int) -> list[Array]:
    """The positions of each group's `places`, the largest first. A group has at most one from each `draw`.
    Beyond the `fewest`, those that few of the `draws` have are left out."""
    points, left, found = _Points(places, draw), np.arange(len(places)), []
    while len(left) >= LISTED * draws or (len(left) and len(found) < fewest):
        found.append(points.group(left, draws // 20))
        left = np.setdiff1d(left, found[-1])
    found.sort(key=len, reverse=True)
    return [own for at, own in enumerate(found) if at < fewest or len(own) >= LISTED * draws]


def search_of(form: Formulation, sample: Sample) -> Search:
    model, shape = sample.model, (len(sample.draws), len(sample.draws[0]))
    slot = model.responses.places.slots[0]
    survey, axes = model.surveys[slot], model.responses.places.of[slot].axes
    seen = _seen(form, sample)
    counts, sightings = np.array([len(own) for own in seen]), [each for own in seen for each in own]
    draw = np.repeat(np.arange(len(seen)), counts)
    places = np.reshape([each.place for each in sightings], (len(draw), survey.centres.shape[1]))
    chain, usual = typical(sample)
    given, found = Conditional(model, usual.state, chain.reference), []
    factors = accuracy_factors(form.accuracy, shape, form.case.inference.seed).reshape(-1, 1)
    scaled = (places - survey.centres[0])[:, axes] / np.ptp(survey.centres, axis=0).max()
    for members in grouped(scaled, draw, len(seen), int(np.bincount(counts).argmax())):
        own, histories = np.full((len(seen), places.shape[1]), np.nan), np.zeros((len(seen), len(form.maps.nodes)))
        own[draw[members]], histories[draw[members]] = places[members], [sightings[at].history for at in members]
        view = given.design.frame.view(slot, places[members[0]])
        assert view is not None and form.case.search is not None
        matrix = view.dense()
        sensors = [np.linalg.norm(matrix[rows], axis=0)[None] for rows in groups(form.observations.sensor).values()]
        periods = Periods.of(sensors, form.maps.nodes, [True], [form.case.search.constant])
        found.append(Found(own.reshape(*shape, -1), (factors * histories).reshape(*shape, -1), periods))
    lasting = given.whitening.covariance.whiten(survey.columns.sum(1).T.astype(float))
    information = np.sum(lasting**2, 0) - np.sum(given.unexplained(lasting, given.singles)[0] ** 2, 0)
    with np.errstate(divide="ignore"):
        smallest = DETECTABLE / (survey.norms * np.sqrt(information.clip(0)))
    return Search(
        counts.reshape(shape), found, places, monitored(form, sample), survey.centres[survey.inside], smallest[survey.inside]
    )
