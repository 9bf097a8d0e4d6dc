"""Time and peak memory of the marginal posterior for many readings: python benchmarks/conditioning.py"""

import argparse
import resource
import sys
import time

import numpy as np

from adr_inverse.bayes import Gaussian, Problem, marginal, matern


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unknowns", type=int, default=1000)
    parser.add_argument("--readings", type=int, default=100_000)
    parser.add_argument("--error-rank", type=int, default=100)
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    prior = matern(np.linspace(0, 1, options.unknowns), 65, 80, 0.17)
    forward = rng.standard_normal((options.readings, options.unknowns))
    error = Gaussian(np.ones(options.readings), rng.standard_normal((options.readings, options.error_rank)))
    truth = prior.sample(rng, 1)[0]
    data = forward @ truth + error.sample(rng, 1)[0] + rng.standard_normal(options.readings)

    wall, processor = time.perf_counter(), time.process_time()
    posterior = marginal(Problem(forward, data, prior, 1.0, error))
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    low, high = posterior.band()
    print(
        f"{options.unknowns} unknowns, {options.readings} readings, model error of rank {options.error_rank}"
    )
    print(f"{wall:.1f} s ({processor:.1f} s of processor time), peak memory {peak / 1e9:.2f} GB")
    print(f"The 95% bands cover {np.mean((low <= truth) & (truth <= high)):.1%} of the true values.")


if __name__ == "__main__":
    main()
