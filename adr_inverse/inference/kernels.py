"""In a steady flow a reading depends on a history node only through their lag. Each sensor's row of the map
is then one kernel, which can be stretched, spread and held back with no solve."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, groups
from ..compiled import compiled
from ..maps import Maps

TOLERANCE = 3e-5  # of a source's largest response: entries at one lag that agree to this are the same
MOST_STAYS = 16


@dataclass(frozen=True)
class Travel:
    """The whole operator times `speed`, and its dispersion times `dispersion` more. On the way, solute enters
    storage at the rate `exchange`, and stays for an exponential time with the mean `stay`."""

    speed: float = 1.0
    dispersion: float = 1.0
    exchange: float = 0.0
    stay: float = 1.0


@compiled
def _cubic(place: float, size: int) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Indices and weights that interpolate `size` samples, which stay constant beyond their ends."""
    place = min(max(place, 0.0), size - 1.0)
    at = int(place)
    x = place - at
    weights = (
        x * (x - 1) * (2 - x) / 6,
        (x * x - 1) * (x - 2) / 2,
        x * (x + 1) * (2 - x) / 2,
        x * (x * x - 1) / 6,
    )
    return (max(at - 1, 0), at, min(at + 1, size - 1), min(at + 2, size - 1)), weights


@compiled
def _arrival(kernel: Array, first: float) -> float:
    """The lag of a kernel's bulk, in steps. Its `first` value has that lag."""
    moment = weight = 1e-300
    for at in range(len(kernel)):
        moment += kernel[at] ** 2 * (first + at)
        weight += kernel[at] ** 2
    return max(moment / weight, 0.5)


@compiled
def _warp(kernel: Array, first: float, speed: float, dispersion: float) -> Array:
    """Each lag over `speed`, and its log's distance from the bulk's times √`dispersion`, keeping the mass.

    The first is exact. The second is exact to second order for advection and dispersion along a line.
    """
    sums, result = np.zeros(len(kernel) + 1), np.empty(len(kernel))
    for at in range(len(kernel)):
        sums[at + 1] = sums[at] + kernel[at]
    arrival, before, power = _arrival(kernel, first), 0.0, dispersion**-0.5
    for at in range(len(kernel)):
        edge = (first + at + 0.5) * speed
        edge = math.copysign(arrival * (abs(edge) / arrival) ** power, edge)
        around, weights = _cubic(edge - first + 0.5, len(sums))
        passed = 0.0
        for k in range(4):
            passed += weights[k] * sums[around[k]]
        result[at], before = passed - before, passed
    return result


@compiled
def _store(kernel: Array, first: float, exchange: float, stay: float) -> Array:
    """Solute that moves for a time τ makes a Poisson number of stays, with the mean exchange · τ."""
    size = len(kernel)
    shares = np.zeros((MOST_STAYS + 1, size))
    for at in range(size):
        visits = exchange * max(first + at, 0.0)
        chance, rest = math.exp(-visits), 1.0
        for count in range(MOST_STAYS):
            shares[count, at], rest = chance * kernel[at], rest - chance
            chance *= visits / (count + 1)
        shares[-1, at] = rest * kernel[at]
    # One exponential stay, projected on the hats, is a recursion of first order.
    decay = math.exp(-1 / stay)
    now = 1 - (1 - decay) * stay
    for count in range(MOST_STAYS, 0, -1):
        delayed = before = 0.0
        for at in range(size):
            delayed = decay * delayed + now * shares[count, at] + (1 - decay - now) * before
            before = shares[count, at]
            shares[count - 1, at] += delayed
    return shares[0]


@compiled
def _travel(
    kernels: Array, first: Array, speed: float, dispersion: float, exchange: float, stay: float
) -> Array:
    result = np.zeros(kernels.shape)
    for source in range(len(kernels)):
        for sensor in range(len(first)):
            if not np.abs(kernels[source, sensor]).max() > 0:
                continue
            kernel = _warp(kernels[source, sensor], first[sensor], speed, dispersion)
            if exchange:
                kernel = _store(kernel, first[sensor], exchange, stay)
            for at in range(len(kernel)):
                result[source, sensor, at] = kernel[at]
    return result


@compiled
def _entries(kernels: Array, sensor: Array, edges: Array) -> Array:
    """The mass of each `sensor`'s kernel between two `edges`, from its interpolated running sum."""
    result, sums = np.zeros((len(kernels), len(sensor))), np.zeros((kernels.shape[1], kernels.shape[2] + 1))
    for source in range(len(kernels)):
        for own in range(len(sums)):
            for at in range(kernels.shape[2]):
                sums[own, at + 1] = sums[own, at] + kernels[source, own, at]
        for entry in range(len(sensor)):
            for side in range(2):
                around, weights = _cubic(edges[entry, side], sums.shape[1])
                for k in range(4):
                    result[source, entry] += (2 * side - 1) * weights[k] * sums[sensor[entry], around[k]]
    return result


@dataclass(frozen=True)
class Kernels:
    """A source map as its distinct entries: map[row, source, node] = entries[source, index[row, node]].

    A kernel is the `last` row of a sensor in order of lag, (sources, sensors, nodes), at the `lags` in steps.
    An entry is first found in the map at `first`, and is near its `sensor`'s kernel's mass between `edges`.
    Each row has its sensor in `owner`, and its time since the start, in steps, in `centres`.
    """

    step: float
    last: Array
    lags: Array
    index: Array
    first: Array
    sensor: Array
    edges: Array
    owner: Array
    centres: Array

    @classmethod
    def of(cls, maps: Maps, count: int) -> "Kernels | None":
        """None unless the maps are those of a steady flow. Rows past `count` are other places."""
        steady = all(own.index is not None for own in maps.receptors.values())
        if not (steady and (maps.sources or maps.receptors)):
            return None
        if np.ptp(np.diff(maps.nodes)) > 1e-6 * np.diff(maps.nodes).mean():
            return None
        found = cls.by_lag(maps, count)
        for block in np.split(maps.source_map, max(len(maps.sources), 1), axis=1) * bool(maps.sources):
            if (
                np.abs(block.ravel()[found.first][found.index] - block).max()
                > TOLERANCE * np.abs(block).max()
            ):
                return None
        return found

    @classmethod
    def by_lag(cls, maps: Maps, count: int) -> "Kernels":
        """From the rows' labels alone."""
        nodes, rows, size = maps.nodes, len(maps.time), len(maps.nodes)
        step = float(nodes[-1] - nodes[0]) / (size - 1)
        labels = [np.unique(maps.sensor, return_inverse=True)[1], maps.window, np.arange(rows) >= count]
        sensor = np.unique(np.column_stack(labels), axis=0, return_inverse=True)[1].ravel()
        order = np.lexsort((maps.time, sensor))
        last = order[np.r_[np.diff(sensor[order]) != 0, True]]
        times = (maps.time - nodes[0]) / step
        whole = np.floor(times + 1e-6).astype(int)
        phases = np.column_stack([sensor, np.round(times - whole, 6) + 0.0])
        phase = np.unique(phases, axis=0, return_inverse=True)[1].ravel()
        lag = np.maximum(whole[:, None] - np.arange(size), -2) + 2  # no reading feels a later node
        keys = 2 * (phase[:, None] * (lag.max() + 1) + lag) + (np.arange(size) == 0)
        _, first, index = np.unique(keys, return_index=True, return_inverse=True)
        centres = times - maps.window / (2 * step)
        lags = centres[last, None] - np.arange(size)[::-1]
        row, node = np.divmod(first, size)
        place = centres[row] - node - lags[sensor[row], 0]
        edges = np.column_stack([place, place + np.where(node, 1.0, 0.5)])
        return cls(step, last, lags, index, first, sensor[row], edges, sensor, centres)

    def split(self, source_map: Array) -> tuple[Array, Array]:
        """The kernels and the entries of a map."""
        size = self.lags.shape[1]
        blocks = source_map.reshape(len(source_map), source_map.shape[1] // size, size).swapaxes(0, 1)
        entries = blocks[:, *np.divmod(self.first, size)]
        return self.among(entries), entries

    def among(self, entries: Array) -> Array:
        """The kernels among the entries of one source, or of several."""
        kernels = np.atleast_2d(entries)[:, self.index[self.last, ::-1]].copy()
        kernels[..., -1] *= 2  # the first node has half a hat
        return kernels

    def entries(self, kernels: Array) -> Array:
        return _entries(kernels, self.sensor, self.edges)

    def flushing(self, level: Array) -> Array:
        """The kernels, (1, sensors, nodes), of the clean water that replaces a uniform initial state."""
        kernels = np.zeros((1, *self.lags.shape))
        for sensor, rows in groups(self.owner).items() if level.any() else ():
            rows = rows[np.argsort(self.centres[rows])]
            gone = np.interp(self.lags[sensor] + 0.5, np.r_[0, self.centres[rows]], np.r_[0, 1 - level[rows]])
            kernels[0, sensor] = np.diff(gone, prepend=0)
        return kernels

    def flushed(self, kernels: Array) -> Array:
        """The share of that state which those kernels have replaced by the time of each row."""
        places = self.centres - self.lags[self.owner, 0] + 0.5
        return _entries(kernels, self.owner, np.column_stack([0 * places, places]))[0]

    def travel_time(self, kernels: Array) -> float:
        """The mean over the sources of the lag to the sensors that see them best."""
        weights = np.abs(kernels).sum(-1) + 1e-300
        lags = [[_arrival(*pair) for pair in zip(own, self.lags[:, 0], strict=True)] for own in kernels]
        return self.step * float(np.mean((weights * lags).sum(1) / weights.sum(1)))

    def travelled(self, kernels: Array, travel: Travel) -> Array:
        storage = travel.exchange * self.step, travel.stay / self.step
        return _travel(kernels, self.lags[:, 0].copy(), travel.speed, travel.dispersion, *storage)
