"""The projected operator, the stencil and designed sensors, on the study's case.

Usage: python validation/observation_design.py [DRAWS]
"""

import sys

import numpy as np
import pandas as pd

import adr_inverse as adr
from adr_inverse import bayes, design
from adr_inverse.workflow.new import EXAMPLES

STUDY = adr.Case.load(EXAMPLES / "study")
TRUTH = pd.read_csv(EXAMPLES / "study" / "amplitude.csv")["value"].to_numpy()
PRIOR = bayes.matern(np.linspace(0, 1, 101), 65, 80, 0.17)
OBSERVED, NOISE = slice(10, 91), 1.05  # 0.02 times the median reading


def accuracy(posterior, truth):
    lower, upper = posterior.band()
    error = np.linalg.norm((posterior.mean - truth)[OBSERVED]) / np.linalg.norm(truth[OBSERVED])
    return {"error": error, "coverage": np.mean(((lower <= truth) & (truth <= upper))[OBSERVED])}


def projection(draws, mean=50, spread=1):
    """The initial state is drawn with this mean and multiple of the stated sd. The stated prior stays."""
    maps, rng, rows = adr.export(STUDY), np.random.default_rng(0), []
    stated = bayes.Gaussian(50 * maps.level, maps.error_factor)
    for error in bayes.Gaussian(mean * maps.level, spread * maps.error_factor).sample(rng, draws):
        data = maps.source_map @ TRUTH + error + NOISE * rng.standard_normal(len(error))
        problem = bayes.Problem(maps.source_map, data, PRIOR, NOISE, stated, error)
        posteriors = {
            "best": bayes.best(problem),
            "marginal": bayes.marginal(problem),
            "projected": design.project(problem).posterior,
        }
        rows += [{"method": name} | accuracy(posterior, TRUTH) for name, posterior in posteriors.items()]
    return pd.DataFrame(rows).groupby("method").agg({"error": "median", "coverage": "mean"})


def stencil_coverage(draws):
    """Histories drawn from their prior, read by noisy clusters, and run through the case."""
    case = STUDY.replace(
        {"sensors.operator": "stencil", "readings": {"noise_sd": 0.01}, "inference.methods": ["marginal"]}
    )
    covered = []
    for seed, truth in enumerate(PRIOR.sample(np.random.default_rng(1), draws)):
        history = adr.run(case.replace({"sources.amplitude.truth": truth, "inference.seed": seed})).sources
        covered.append(history["truth"].between(history["lower"], history["upper"]).mean())
    return float(np.mean(covered))


def placement(layouts=500, draws=200):
    """Mean posterior variances of layouts of eight, and the designed one's squared error in simulation."""
    case = STUDY.replace(
        {"sensors.path": None, "readings": {"noise_sd": NOISE}, "design": {"grid": 0.06, "count": 8}}
    )
    designed, blind = adr.place_sensors(case), adr.place_sensors(case.replace({"initial": {"known": 0}}))
    paper = pd.read_csv(EXAMPLES / "study" / "sensors.csv")
    sites = pd.concat([designed.candidates, paper], ignore_index=True)[["sensor", "x", "y"]]
    maps, rng = adr.export(STUDY.replace({"sensors.path": sites})), np.random.default_rng(2)

    def problem(names, history=TRUTH):
        rows = np.isin(maps.sensor, list(names))
        error = bayes.Gaussian(50 * maps.level[rows], maps.error_factor[rows])
        data = (
            maps.source_map[rows] @ history
            + error.sample(rng, 1)[0]
            + NOISE * rng.standard_normal(rows.sum())
        )
        return bayes.Problem(maps.source_map[rows], data, PRIOR, NOISE, error)

    def variance(names):
        return float(np.mean(bayes.marginal(problem(names)).sd ** 2))

    random = np.array(
        [variance(rng.choice(designed.candidates["sensor"], 8, replace=False)) for _ in range(layouts)]
    )
    chosen = designed.sensors["sensor"]
    errors = [
        np.mean((bayes.marginal(problem(chosen, truth)).mean - truth) ** 2)
        for truth in PRIOR.sample(rng, draws)
    ]
    return pd.Series(
        {
            "designed": variance(chosen),
            "designed, as predicted": designed.values[-1],
            "designed, simulated": np.mean(errors),
            "designed without model error": variance(blind.sensors["sensor"]),
            "the paper's": variance(paper["sensor"]),
            "median random": np.median(random),
            "share of random beaten": np.mean(random > variance(chosen)),
        }
    )


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    print(projection(count).round(3), projection(count, 120, 5).round(3), placement().round(3), sep="\n")
    print(f"stencil coverage {stencil_coverage(count // 4):.3f}")
