"""The moves of sources whose places are unknown: steps and jumps, and a search's births and deaths."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from ..arrays import Array
from .model import EXPECTED_SOURCES, Draw, Sighting
from .responses import Impossible
from .sizes import LARGEST_SCORE
from .sweeps import EARLY, Sweeper

ESTABLISHED = 8.0  # times the noise: such a source stays, and its place moves together with the transport
SURVEY_EVERY = 11  # sweeps of the warm-up
SHARPEST = 10.0  # log odds of the likeliest cell in a proposal
NEARBY = np.array([0.03, 0.15, 0.6])  # sds of the scores, by which a source that splits off moves
BLIND = 0.25  # the share of proposals that ignore the readings


class RoamingSweeper(Sweeper):
    def sweep(self, warmed: float, number: int) -> Draw:
        self.warmed = warmed
        if warmed < 1 and number % 3 == 0:
            established = frozenset(at for at in self._roaming() if self.now.significance(at) > ESTABLISHED)
            self.chain.stale |= not established <= self.chain.established
            self.chain.established = established
        if not self.chain.proposals or (warmed < 1 and number % SURVEY_EVERY == SURVEY_EVERY // 2):
            self.survey()
        for source in self._roaming():
            self.move_place(source, self.rng.random() < (0.1 if source in self.chain.established else 0.5))
        if self.model.slots and warmed >= EARLY / 2:
            self.birth_or_death()
            self.split_or_merge()
        draw, now = super().sweep(warmed, number), self.now
        found = [
            Sighting(now.design.place(slot), history / now.design.norms[slot], now.significance(slot))
            for slot, history in now.design.histories(now.coefficients).items()
            if slot in self.places.slots
        ]
        return replace(draw, found=tuple(found))

    def _roaming(self) -> list[int]:
        empty = set(self.places.slots) - set(self.model.occupied(self.now.state))
        return [source for source in self.places.of if source not in empty]

    def together(self) -> Array:
        loose = set(self.places.slots) - (self.chain.established & set(self._roaming()))
        left = [at for slot in loose for at in self.places.of[slot].scores]
        return np.delete(np.arange(self.model.responses.dimension), left)

    def _key(self, source: int) -> int:
        """Slots share one proposal."""
        return min(source, self.places.slots.start) if self.places.slots else source

    def survey(self) -> None:
        """Warm-up only: propose places by what the established sources leave unexplained."""
        chain, state, terms = self.chain, self.now.state, self.model.terms
        weak = self.places.of.keys() - chain.established
        given = self.now.at(
            replace(state, parts=tuple(p for p in state.parts if terms[p.term].source not in weak))
        )
        pulls = given.pulls(self.rng)
        for source in sorted({self._key(source) for source in self.places.of}):
            survey = self.model.surveys[source]
            prior = survey.prior if source in self.places.slots else survey.inside / survey.inside.sum()
            odds = survey.significance(pulls) ** 2 / 2
            chances = prior * np.exp(odds * SHARPEST / max(odds.max(), SHARPEST))
            chances = (1 - BLIND) * chances / chances.sum() + BLIND * (0.9 * prior + 0.1 / len(prior))
            chain.proposals[source] = (chances + chain.proposals.get(source, chances)) / 2

    def _log_proposal(self, source: int, transport: Array) -> float:
        """Its density over that of standard normal scores."""
        chances = self.chain.proposals[self._key(source)]
        return math.log(
            len(chances)
            * chances[self.model.surveys[source].cell_of(transport[self.places.of[source].scores])]
        )

    def _proposed(self, source: int) -> Array:
        transport, chances = self.now.state.transport.copy(), self.chain.proposals[self._key(source)]
        transport[self.places.of[source].scores] = self.model.surveys[source].draw(chances, self.rng)
        return transport

    def move_place(self, source: int, jump: bool) -> None:
        before, own, rng = self.now.state.transport, self.places.of[source].scores, self.rng
        if jump:
            other, log_ratio = self._at_transport(after := self._proposed(source))
            log_ratio += (after @ after - before @ before) / 2
            self._accept(
                other, log_ratio + self._log_proposal(source, before) - self._log_proposal(source, after)
            )
            return
        after, step = before.copy(), rng.standard_normal(len(own))
        if source in self.chain.established:
            # The fitted Gaussian, given all other scores.
            inverse = np.linalg.inv(self.chain.root)[:, own]
            step = np.linalg.solve(np.linalg.cholesky(inverse.T @ inverse).T, step) * 1.5 * 2 ** rng.normal()
        else:
            step *= 10 ** rng.uniform(-2, -0.3)
        after[own] += step
        self._accept(*self._at_transport(after))

    def birth_or_death(self) -> None:
        """Visit a source, or as often an empty slot at a proposed place. The odds that it holds a source undo
        that choice and that proposal (Carlin and Chib's pseudo-prior)."""
        model, occupied = self.model, self.model.occupied(self.now.state)
        empty, birth = [slot for slot in self.places.slots if slot not in occupied], self.rng.random() < 0.5
        if not (choices := empty if birth else occupied):
            return
        slot, before = choices[self.rng.integers(len(choices))], self.now
        if birth:
            self.now = before.at(replace(before.state, transport=self._proposed(slot)))
        try:
            self.now.design.view(slot)
        except Impossible:
            self.now = before
            return
        log_odds = math.log(EXPECTED_SOURCES / (len(occupied) + birth))
        log_odds += model.surveys[slot].log_prior(self.now.design.norms[slot])
        log_odds -= self._log_proposal(slot, self.now.state.transport)
        self.move_events(model.slots[slot], 1 / (1 + math.exp(-max(log_odds, -200))))
        if birth and slot not in model.occupied(self.now.state):
            self.now = before

    def split_or_merge(self) -> None:
        """Make one of a source's events a source of its own nearby, or give a source's only event to
        another."""
        model, state, rng = self.model, self.now.state, self.rng
        slots = {term: slot for slot, term in model.slots.items()}
        own, occupied = (
            [at for at, part in enumerate(state.parts) if part.term in slots],
            model.occupied(state),
        )
        if not own or self._events[min(slots)].outline.constant:
            return
        at, counts = own[rng.integers(len(own))], Counter(slots.get(part.term) for part in state.parts)
        old, transport = slots[state.parts[at].term], state.transport.copy()
        splits = counts[old] > 1
        if not (choices := [slot for slot in model.slots if slot != old and (slot in occupied) != splits]):
            return
        new = choices[rng.integers(len(choices))]
        leaving, staying = (self.places.of[slot].scores for slot in ((new, old) if splits else (old, new)))
        if splits:
            transport[leaving] = transport[staying] + rng.choice(NEARBY) * rng.standard_normal(len(leaving))
        square, size = np.sum((transport[leaving] - transport[staying]) ** 2), len(leaving)
        # The log odds of the split: the prior of its place over the proposal's, and the ways there and back.
        log_odds = -float(transport[leaving] @ transport[leaving]) / 2
        log_odds -= math.log(np.mean(np.exp(-square / (2 * NEARBY**2)) / NEARBY**size) + 1e-300)
        log_odds -= math.log(
            counts[old] * len(occupied) if splits else (counts[new] + 1) * (len(occupied) - 1)
        )
        design = model.responses.at(transport, self.now.design)
        if design is not None and np.abs(transport).max() <= LARGEST_SCORE:
            other, log_ratio = self._carried(
                replace(state, transport=transport), design, {at: model.slots[new]}
            )
            self._accept(other, log_ratio + (log_odds if splits else -log_odds))
