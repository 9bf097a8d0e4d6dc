"""What a case states, and so which errors its model allows for."""

from collections.abc import Sequence

import numpy as np

from ..case import Case
from ..case.sections import Source

SPEED = "discrepancy.speed"
DISPERSION = "discrepancy.dispersion"
STORAGE = "discrepancy.storage.exchange"
STAY = "discrepancy.storage.stay"
MESH = "discrepancy.mesh"
DILUTION = "discrepancy.dilution"


def estimates_background(case: Case) -> bool:
    silent = case.initial.known is None and case.initial.prior.mean is None
    return case.readings.background == "estimate" or (case.readings.background is None and silent)


def stated_in_full(case: Case, sources: Sequence[str], has_state: bool, noise_stated: bool = False) -> bool:
    """Whether the case gives the noise and every prior, and so is its author's own Gaussian model. It
    `has_state` if an unknown initial state reaches the readings."""
    state, own = case.initial.prior, [case.sources.get(name, Source()) for name in sources]
    noise_stated = bool(noise_stated or case.readings.noise_sd or case.readings.relative_noise)
    return bool(
        noise_stated
        and case.search is None
        and all(source.prior.sd and (source.prior.length or source.constant) for source in own)
        and (not has_state or (state.mean is not None and (state.sd or state.gamma)))
    )


def is_gaussian(
    case: Case,
    sources: Sequence[str],
    has_state: bool,
    noise_stated: bool,
    censored: bool,
    with_error: bool = True,
) -> bool:
    """Whether the posterior is exactly Gaussian."""
    more = (with_error and case.inference.discrepancy) or case.readings.offsets or case.uncertain()
    bounded = censored or any(case.sources.get(name, Source()).nonnegative for name in sources)
    return stated_in_full(case, sources, has_state, noise_stated) and not (more or bounded)


def transport_errors(case: Case, stated: bool) -> list[str]:
    """The errors of the transport that are allowed for. A number with a prior of its own needs none."""
    if not (case.inference.discrepancy or (case.inference.discrepancy is None and not stated)):
        return []
    if case.flow.is_wind:  # its own are in `air.priors`
        return [SPEED]
    if case.sensors.operator != "point":  # such readings do not follow the travel times
        return [MESH]
    keys, nominal = case.uncertain(), case.nominal()
    fastest = np.argmax(np.abs(np.array(nominal.flow.velocity or [0])))
    speeds = ["flow.scale", "flow.inlets", f"flow.velocity[{fastest}]", "flow.discharge", "flow.area"]
    speeds += ["flow.conductivity", "flow.heads", "transport.porosity"] * case.flow.is_flux

    def uncertain(*starts: str) -> bool:
        return any(key.startswith(starts) for key in keys)

    spreading = [
        key for key in ("diffusivity", "longitudinal_dispersivity") if getattr(case.transport, key, 1)
    ]
    own_dispersion = all(uncertain(f"transport.{key}") for key in spreading)
    storage = [STORAGE, STAY] * (not uncertain("transport.storage.ratio", "transport.storage.exchange"))
    return [SPEED] * (not uncertain(*speeds)) + [DISPERSION] * (not own_dispersion) + [*storage, MESH]
