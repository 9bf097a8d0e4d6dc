"""Simulation-based calibration (Talts and others, 2018): with truths drawn from the model itself, each one's
rank among the posterior's draws is uniform.

Usage: mpirun -n 2 python validation/calibration.py [CASES [whole|censored]]. By default the sampler is given
the very model that made the readings. With `whole` they go through `run`, which scales the priors by them,
and emulates anew. With `censored`, the lowest 40% are non-detects.
"""

import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

import adr_inverse as adr
from adr_inverse.inference import noise
from adr_inverse.inference.emulator import Emulator
from adr_inverse.inference.priors import Priors
from adr_inverse.inference.sampler import sample, warm_up
from adr_inverse.parallel import Team
from adr_inverse.site import prepare
from adr_inverse.workflow.model import Model
from adr_inverse.workflow.setting import Setting

NODES = np.linspace(0, 100, 26)
CASE = adr.Case(
    domain={"box": [[0], [50]], "cell_size": 0.5},
    flow={"kind": "uniform", "velocity": [1]},
    transport={"diffusivity": 1, "decay": {"median": 0.02, "factor": 1.6}},
    time={"end": 100, "steps": len(NODES) - 1},
    sources={"s": {"centre": [5], "width": 1, "truth": np.exp(-0.5 * ((NODES - 40) / 8) ** 2)}},
    sensors={"path": np.array([15, 30]), "times": {"start": 4, "stop": 100, "step": 4}},
)
SIZES = {
    "noise floor": noise.FLOOR,
    "noise share": noise.SHARE,
    "drift": noise.DRIFT_SD,
    "gains": noise.GAINS_SD,
}


@cache
def model():
    """The model that `run` makes of the case, whose truth only sets the size of the readings."""
    team = Team().alone()
    site = prepare(CASE, "run", team)
    setting = Setting.of(site, Model(replace(site, case=CASE.nominal()), team))
    form = replace(setting.form, maps=setting.physics.complete_at(np.zeros(1)))
    return Priors(form).model(Emulator(setting.physics, form.coding, team, np.random.default_rng(0)))


def rank(truth, draws, rng):
    """As a share, with ties broken at random."""
    return (np.sum(draws < truth) + rng.random() * (1 + np.sum(draws == truth))) / (draws.size + 1)


def ranks(seed, chains=4, draws=400, censored=0.0):
    rng, made, team = np.random.default_rng(seed), model(), Team().alone()
    state, coefficients, values = made.simulate(rng)
    limit = np.quantile(values, censored)
    observations = replace(made.noise.observations, value=np.maximum(values, limit), censored=values < limit)
    given = replace(made, noise=replace(made.noise, observations=observations))
    warm = warm_up(given, rng.normal(size=(chains, 1)), [seed], team)
    found = sample(given, warm.chains, draws, team, lambda _: True)

    def quantities(state, coefficients):
        sizes = made.noise.sizes(state.noise)
        history = {"total": np.trapezoid(coefficients[:21], NODES[:21]), "middle node": coefficients[10]}
        transport = {
            "decay": state.transport[0],
            "speed": state.transport[1],
            "dispersion": state.transport[2],
        }
        return history | transport | {name: sizes[at] for name, at in SIZES.items()}

    drawn = pd.DataFrame(quantities(draw.state, draw.coefficients) for own in found.draws for draw in own)
    return {
        name: rank(truth, drawn[name].to_numpy(), rng)
        for name, truth in quantities(state, coefficients).items()
    }


def whole_ranks(seed):
    rng, made = np.random.default_rng(seed), model()
    state, coefficients, values = made.simulate(rng)
    table = {"sensor": made.noise.observations.sensor, "time": made.noise.observations.time, "value": values}
    changes = {"readings": {"path": table, "accuracy": 0}, "inference": {"seed": seed, "samples": 100}}
    results = adr.run(CASE.replace(changes), comm=Team().alone().comm)
    history, decay = results.samples["s"], CASE.transport.decay.at(state.transport[0])
    return {
        "total": rank(
            np.trapezoid(coefficients[:21], NODES[:21]), np.trapezoid(history[..., :21], NODES[:21]), rng
        ),
        "middle node": rank(coefficients[10], history[..., 10], rng),
        "decay": rank(decay, results.parameter_samples["transport.decay"], rng),
    }


def summary(table):
    """Kolmogorov and Smirnov's p, and the share of the truths in the central 50% and 95%."""
    return pd.DataFrame(
        {
            "p": table.apply(lambda own: stats.kstest(own, "uniform").pvalue),
            "in 50%": ((table - 0.5).abs() < 0.25).mean(),
            "in 95%": ((table - 0.5).abs() < 0.475).mean(),
        }
    )


if __name__ == "__main__":
    team, kinds = Team(), {"whole": whole_ranks, "censored": lambda seed: ranks(seed, censored=0.4)}
    rows = team.spread(
        kinds[sys.argv[2]] if sys.argv[2:] else ranks, range(int(sys.argv[1]) if sys.argv[1:] else 200)
    )
    if not team.rank:
        print(summary(pd.DataFrame(rows)).round(3))
