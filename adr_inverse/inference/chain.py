"""One Markov chain: its state, and what its warm-up has tuned."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..arrays import Array
from .model import Draw, Model, State
from .roaming import RoamingSweeper
from .start import deconvolve
from .sweeps import Sweeper


@dataclass
class Chain:
    """All that a chain carries from one stretch to the next. Warm-up tunes the `reference` signal, a Gaussian
    (`centre`, `root`) for the transport, which is `stale` until it is first fitted, and the `steps` by name.
    `modes` are those of the transport's scores. For sources that roam it finds which are `established`,
    and `proposals` over the cells of their surveys. A `brisk` one moves the transport and the sizes in turn.
    """

    rng: np.random.Generator
    state: State
    reference: Array
    centre: Array
    root: Array
    steps: dict[object, float] = field(default_factory=dict)
    modes: Sequence[Array] = ()
    stale: bool = True
    established: frozenset[int] = frozenset()
    proposals: dict[int, Array] = field(default_factory=dict)
    brisk: bool = False

    @classmethod
    def start(
        cls, model: Model, scores: Array, rng: np.random.Generator, noise: Array | None = None
    ) -> "Chain":
        """`scores` are the transport's first ones, and NaN for an empty slot. The rest start near zero. The
        scores of the `noise` may be known from similar readings."""
        size = model.responses.dimension
        transport = np.r_[scores, rng.normal(0, 0.3, size - len(scores))]
        state = deconvolve(model, transport, rng, noise)[1]
        return cls(rng, state, np.zeros((model.count, 2)), state.transport, np.eye(size))

    def scores(self, model: Model) -> Array:
        """Its transport's, as `start` takes them."""
        scores, places = self.state.transport.copy(), model.responses.places
        for slot in set(places.slots) - set(model.occupied(self.state)):
            scores[places.of[slot].scores] = np.nan
        return scores

    def shift(self, scores: Array) -> Array:
        """From the mode of its Gaussian to that which is nearest the `scores`."""
        if len(self.modes) < 2:
            return np.zeros(len(scores))
        own, home = (
            min(self.modes, key=lambda mode: np.nansum((mode - each) ** 2)) for each in (scores, self.centre)
        )
        return np.nan_to_num(own - home)

    def refitted(self, draws: Sequence[Draw]) -> "Chain":
        """With the transport's Gaussian moved half way to that of its own `draws`."""
        scores = np.array([draw.state.transport - self.shift(draw.state.transport) for draw in draws])
        shift, spread = scores.mean(0) - self.centre, scores - scores.mean(0)
        covariance = (
            self.root @ self.root.T + spread.T @ spread / len(draws) + np.outer(shift, shift) / 2
        ) / 2
        return replace(self, centre=self.centre + shift / 2, root=np.linalg.cholesky(covariance))

    def run(self, model: Model, warmed: Array) -> list[Draw]:
        """A sweep for each of `warmed`, the share of the warm-up that is done. Tuning ends at one."""
        sweeper = (RoamingSweeper if model.surveys else Sweeper)(self, model)
        draws = [sweeper.sweep(share, number) for number, share in enumerate(warmed)]
        self.state, self.reference = sweeper.now.state, sweeper.now.reference
        return draws
