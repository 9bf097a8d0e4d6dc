"""Independent chains, shared over the ranks and run until they agree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ..arrays import Array
from ..parallel import Team
from ..progress import tracked
from .chain import Chain
from .handover import Handover
from .model import Draw, Model
from .sweeps import EARLY

CHAINS = 4
WARM_UP = 44  # sweeps
STRETCH = 25  # sweeps between two reports of progress
LOST = 30.0  # in log density, below the best chain
LONGEST = 4  # times the first run's length


@dataclass(frozen=True)
class Sample:
    """`draws` has a list for each of the `chains`."""

    model: Model
    chains: list[Chain]
    draws: list[list[Draw]]

    def stacked(self, value: Callable[[Draw], object]) -> Array:
        """(chains, draws, …)"""
        return np.array([[value(draw) for draw in own] for own in self.draws])

    def thinned(self, count: int) -> list[tuple[Chain, Draw]]:
        """About so many draws, evenly from every chain."""
        step = max(len(self.draws) * len(self.draws[0]) // count, 1)
        pairs = zip(self.chains, self.draws, strict=True)
        return [(chain, draw) for chain, own in pairs for draw in own[step // 2 :: step]]


def typical(found: Sample) -> tuple[Chain, Draw]:
    """The draw of median density."""
    pairs = sorted(found.thinned(100), key=lambda pair: pair[1].log_density)
    return pairs[len(pairs) // 2]


def advance(model: Model, chains: Sequence[Chain], sweeps: int, team: Team, warmed: Any = (1, 1)) -> Sample:
    """`warmed` holds the shares of the warm-up that are done at the start and at the end."""
    draws: list[list[Draw]] = [[] for _ in chains]
    stretches = np.array_split(
        np.linspace(warmed[0], warmed[1], sweeps, endpoint=False), -(-sweeps // STRETCH)
    )
    for shares in tracked(stretches, "sampling" if warmed[0] == 1 else "warming up"):
        results = team.spread(lambda chain: (chain.run(model, shares), chain), chains)  # noqa: B023
        chains = [chain for _, chain in results]
        for own, (more, _) in zip(draws, results, strict=True):
            own += more
    return Sample(model, list(chains), draws)


def warm_up(model: Model, starts: Sequence[Array], seed: Sequence[int], team: Team) -> Sample:
    """A chain from each of the `starts`, which are the transport's first scores; with its last draws."""

    def started(at: int) -> Chain:
        # Events that were found under the wrong transport linger, so they are found again.
        chain = Chain.start(model, starts[at], np.random.default_rng([*seed, at]))
        if model.noise.dear:  # as under a wind, whose errors do not move them in time
            return chain
        chain.run(model, np.linspace(0, EARLY, 7 * bool(model.responses.dimension), endpoint=False))
        return Chain.start(model, chain.scores(model), chain.rng)

    chains = team.spread(started, range(len(starts)))
    found = advance(model, chains, WARM_UP, team, (0, 1))
    return Sample(model, found.chains, [own[-WARM_UP // 4 :] for own in found.draws])


def warm_up_briskly(model: Model, handover: Handover, seed: Sequence[int], team: Team) -> Sample:
    """For a stretch, whose chains start as its neighbour's ended. There is no time to wait for one that has
    lost its way, so it goes on from where the best one is."""

    def started(at: int) -> Chain:
        rng, noise = (
            np.random.default_rng([*seed, at]),
            None if handover.noise is None else 0 * handover.noise[0],
        )
        chain = Chain.start(model, handover.transport[at] if handover.transport else np.zeros(0), rng, noise)
        if len(chain.state.parts) > 1 and not handover.transport:  # as in `warm_up`
            chain.run(model, np.linspace(0, EARLY, 7, endpoint=False))
            chain = Chain.start(model, chain.scores(model), rng, noise)
        return replace(chain, steps=dict(handover.steps), brisk=True)

    chains = team.spread(started, range(CHAINS))
    for shares in pairwise(np.linspace(0, 1, 4)):
        found = advance(model, chains, WARM_UP // (6 if handover.steps else 3), team, shares)
        densities = found.stacked(lambda draw: draw.log_density)[:, -3:].mean(1)
        best = found.chains[densities.argmax()]
        chains = [
            replace(best, rng=own.rng, steps=dict(best.steps)) if density < densities.max() - LOST else own
            for own, density in zip(found.chains, densities, strict=True)
        ]
    return replace(found, chains=chains)


def sample(
    model: Model, chains: Sequence[Chain], draws: int, team: Team, enough: Callable[[Sample], bool]
) -> Sample:
    """So many `draws`, and then more until they are `enough` or the limit is reached.

    Each extension fits the proposals again and drops the oldest quarter of the draws, in case the warm-up was
    too short.
    """
    sweeps = -(-draws // len(chains))
    found = advance(model, chains, sweeps, team)
    while len(found.draws[0]) < LONGEST * sweeps and not team.first(lambda: enough(found)):  # noqa: B023
        count = len(found.draws[0])
        chains = [chain.refitted(own) for chain, own in zip(found.chains, found.draws, strict=True)]
        more = advance(model, chains, min(3 * count // 4, LONGEST * sweeps - count + count // 4), team)
        kept = [old[count // 4 :] + new for old, new in zip(found.draws, more.draws, strict=True)]
        found = Sample(model, more.chains, kept)
    return found
