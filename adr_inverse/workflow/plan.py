"""How a run takes on its record: in which steps, in which stretches, and whether as means."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array
from ..case.inputs import Rows
from ..inference.errors import is_gaussian
from ..results import Results
from ..site import Site
from ..site.averaging import averaged
from .model import CHECK_PACE, CHECK_TOLERANCE, Model

WHOLE = {False: 300, True: 4000}  # steps that are taken at once: sampled, and exact for one source
MOST_READINGS = 4000  # that the sampler takes one by one
MOST_ENTRIES = 1e8  # readings × unknowns, that an exact posterior takes one by one
MOST_CHOSEN = 10_000  # steps

MOST_REMEMBERED = 50  # steps that responses should last, as far as their width allows
WORTH = 1.5  # times more steps, for which it is worth leaving the default, or cutting the record
CORE = 100  # steps of a stretch that are kept, at least
FORGOTTEN = 1e-3  # of the water at a sensor is older than its memory
SLOWER = {False: 1.25, True: 2.0}  # than it was found, a flow may be: a steady one, and one that changes
RINGING = 0.8  # of the least width: longer steps cannot follow an edge
SEEN = 1e-3  # of a source's largest response
PROBED = 30  # sensors at most, and the sharpest response among them stands for the rest


@dataclass(frozen=True)
class Passage:
    """How releases pass the sensors. `widths` are the sd in time of each one's sharpest response, or zero if
    that is not known. After the time `memory`, no sensor reads anything of the past."""

    widths: Array
    memory: float

    @classmethod
    def of(cls, model: Model) -> "Passage":
        """From one rough solve, in which the sources start and a uniform state is flushed out."""
        site, (start, end) = model.site, model.site.clock.nodes[[0, -1]]
        read = np.unique(site.rows.site)
        probed = read[:: math.ceil(len(read) / PROBED)]
        steps = round(np.clip((end - start) / _spacing(site), 100, MOST_CHOSEN))
        steps = len(site.clock.nodes) - 1 if _has_steps(site) or site.changes else steps
        lags = np.unique(np.geomspace(1, steps, 300).round()) * (end - start) / steps
        rows = Rows.regular(len(probed), start + lags)
        pilot = replace(site.in_steps(steps), rows=replace(rows, site=probed[rows.site]), predicted=0)

        def solve() -> dict[str, Array]:
            problem = model.on(pilot).roughly(None, CHECK_TOLERANCE, CHECK_PACE)
            drives = [np.ones(steps + 1)] * (len(site.case.sources) * (not site.changes))
            found = problem.forward([*drives], np.ones((1, problem.space.size)), np.zeros(0))
            return {"readings": found.readings}

        stages = model.on(pilot).stages
        found = stages.result("Timing the responses", stages.sources, solve)["readings"]
        found = np.abs(found.reshape(len(probed), len(lags), -1))
        remembered = np.flatnonzero(found[..., -1].max(0) > FORGOTTEN).max(initial=-1)
        widths = np.zeros(len(site.sites))
        if (arrived := found[..., :-1]).size and not site.case.search:
            slopes = np.abs(np.diff(arrived, axis=1, prepend=0) / np.diff(lags, prepend=0)[:, None]).max(1)
            seen = arrived.max(1) > SEEN * arrived.max((0, 1))
            sds = np.where(seen, arrived.max(1) / (math.sqrt(2 * math.pi) * slopes + 1e-300), np.inf).min(1)
            # A response that is over within one of these steps may be far briefer still.
            sds = np.sqrt(np.maximum(sds**2 - lags[0] ** 2 / 4, 0))
            widths[:], widths[probed] = sds.min(), sds
        return cls(widths, SLOWER[site.changes] * np.r_[lags, np.inf][remembered + 1])

    @classmethod
    def guessed(cls, site: Site) -> "Passage":
        """With no solve, from the site's rough travel times."""
        times = np.array([time for own in site.travel.values() for time in own.values() if time > 0])
        if not len(times):
            return cls(np.zeros(len(site.sites)), float(np.ptp(site.clock.nodes)) / 1000)
        sds = times * np.sqrt(2 / (2 + times / site.mixing_time))
        widths = np.full(len(site.sites), sds.min() * (not site.changes))
        return cls(widths, SLOWER[site.changes] * float(np.max(times + 4 * sds)))


@dataclass(frozen=True)
class Plan:
    """The record is inferred in so many `steps`. If it has a `core`, it is cut into stretches that each keep
    so many steps, with a `margin` of more on both sides. Readings are averaged over so many `bins`, if
    any."""

    steps: int
    core: int = 0
    margin: int = 0
    bins: int = 0

    @classmethod
    def of(cls, site: Site, passage: Passage) -> "Plan":
        exact, sources = is_exact(site), len(site.unknown_sources)
        whole = WHOLE[True] // max(sources, 1) if exact else WHOLE[False]
        reach = passage.memory + float(site.rows.window.max()) + 3 * max(_prior_lengths(site), default=0)
        steps = _steps(site, float(passage.widths.min()), reach, whole)
        margin = math.ceil(min(reach / np.ptp(site.clock.nodes), 1) * steps) + 2
        plan, core = cls(steps), max(CORE, 2 * margin)
        if _is_separable(site) and steps > max(whole, 2 * (core + margin)):
            plan = cls(steps, core, margin)
        count, sensors = len(site.rows) - site.predicted, len(np.unique(site.rows.site))
        if count * steps * sources > MOST_ENTRIES if exact else count > MOST_READINGS:
            plan = replace(plan, bins=steps * max(MOST_READINGS // (2 * sensors * steps), 1))
        return plan

    def described(self, site: Site) -> str:
        step = np.ptp(site.clock.nodes) / self.steps
        stretches = f", in stretches of {site.clock.duration(step * self.core)}" * bool(self.core)
        return f"in steps of {site.clock.duration(step)}{stretches}" + ", as means" * bool(self.bins)

    def applied(self, site: Site, passage: Passage) -> Site:
        """The site in these steps, and with these means."""
        nodes = site.clock.nodes
        if self.steps != len(nodes) - 1:
            step = site.clock.duration(np.ptp(nodes) / self.steps)
            text = f"The readings resolve steps of about {step}, so the histories are found in {self.steps:,}"
            note = text + (" of those and interpolated." if _has_steps(site) else " of those.")
            site = replace(site.in_steps(self.steps), notes=(*site.notes, note))
        step, width = np.ptp(nodes) / self.steps, passage.widths.min()
        if _has_steps(site) and step > RINGING * width > _spacing(site):
            note = (
                f"A release passes the nearest sensor with an sd of {site.clock.duration(width)}, which "
                f"steps of {site.clock.duration(step)} cannot follow. Beside a sudden start or stop, the "
                "history rings by more than its band shows. Steps of half that sd are short enough."
            )
            site = replace(site, notes=(*site.notes, note))
        if self.core:
            length = site.clock.duration(np.ptp(nodes) * self.core / self.steps)
            note = (
                f"The record is inferred in overlapping stretches of about {length}. The estimates of the "
                "noise are those of them all, and the others are from that with the largest release."
            )
            site = replace(site, notes=(*site.notes, note))
        return averaged(site, self.bins, passage.widths) if self.bins else site


def _steps(site: Site, width: float, reach: float, whole: int) -> int:
    """For responses of that `width`, which `reach` so far back. So many steps can be taken `whole`."""
    span, steps, stated = float(np.ptp(site.clock.nodes)), len(site.clock.nodes) - 1, _has_steps(site)
    if site.case.time and site.case.time.scheme != "exponential":  # its steps define it
        return steps
    resolved = max(_spacing(site), width / 2)
    step = max(resolved / 2 if stated else resolved, min(reach / MOST_REMEMBERED, width))
    periods = [own.on for own in (*site.case.sources.values(), site.case.search) if own and own.on]
    lengths = [np.diff(site.clock.periods(on, "on")).min() for on in periods] + _prior_lengths(site)
    step = min(step, min(lengths, default=np.inf) / 10)
    if stated:
        return min(steps, max(math.ceil(span / step), whole))
    wanted = min(round(span / step), MOST_CHOSEN)
    if not _is_separable(site) or wanted <= WORTH * steps:
        return steps
    return min(wanted, round(whole / WORTH)) if wanted <= WORTH * whole else wanted


def needs_plan(site: Site) -> bool:
    """Whether there are so many steps or readings that the `Passage` is worth its solve."""
    case, steps = site.case, len(site.clock.nodes) - 1
    if not site.measured or site.domain is None or site.weather or case.model_error:
        return False
    # Responses that are sharp and brief would call for the most steps.
    finest = Plan.of(site, Passage(np.zeros(1), 0.0))
    return case.sensors.operator == "point" and (finest != Plan(steps) or steps > WHOLE[is_exact(site)])


def in_stated_steps(results: Results, site: Site) -> Results:
    """With the histories interpolated to the nodes that the case states, if they were found at fewer."""
    found, nodes = results.clock.nodes, site.clock.nodes
    if len(found) >= len(nodes):
        return results
    from scipy.interpolate import BSpline

    hats = BSpline.design_matrix(nodes, np.r_[found[0], found, found[-1]], 1)
    table, count = results.sources, len(results.sources) // len(found)
    numbers = table.drop(columns=["method", "source", "time"])
    values = hats @ numbers.to_numpy(dtype=float).reshape(count, len(found), -1).swapaxes(0, 1).reshape(
        len(found), -1
    )
    finer = table.iloc[np.repeat(len(found) * np.arange(count), len(nodes))].assign(
        time=np.tile(nodes, count)
    )
    finer[numbers.columns] = values.reshape(len(nodes), count, -1).swapaxes(0, 1).reshape(len(finer), -1)
    samples = {name: np.array([chain @ hats.T for chain in own]) for name, own in results.samples.items()}
    return replace(results, clock=site.clock, sources=finer.reset_index(drop=True), samples=samples)


def _prior_lengths(site: Site) -> list[float]:
    return [own for name in site.unknown_sources if (own := site.case.sources[name].prior.length)]


def _has_steps(site: Site) -> bool:
    return bool(site.case.time and "steps" in site.case.time.model_fields_set)


def _spacing(site: Site) -> float:
    """Between the readings of the sensor that is read most often."""
    assert site.measured is not None
    return min(*site.measured.spacings.values(), float(np.ptp(site.clock.nodes)))


def is_exact(site: Site) -> bool:
    own = site.measured
    given = bool(own and own.sd is not None), bool(own and own.censored.any())
    return is_gaussian(site.case, site.unknown_sources, site.case.initial.known is None, *given)


def _is_separable(site: Site) -> bool:
    """Whether no unknown spans the whole record, but for the background."""
    case, methods = site.case, site.case.inference.methods
    lasting = case.uncertain() or case.search or case.initial.infer
    constant = any(case.sources[name].constant for name in site.unknown_sources)
    plain = not {"projected", "best"} & {*methods} and ("approximate" not in methods or len(methods) == 1)
    causal = case.time and case.time.scheme != "galerkin"
    return bool(site.unknown_sources and plain and causal and not (lasting or constant))
