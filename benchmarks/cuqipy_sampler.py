"""Effective samples per second on the Skaggs–Kabala release history, beside CUQIpy's RegularizedLinearRTO.

    python benchmarks/cuqipy_sampler.py DATA_FOLDER PEER_PYTHON

DATA_FOLDER holds samples.csv (x, noisy) and true_history.csv (time, value). PEER_PYTHON has CUQIpy installed.
Both samplers get the same matrix, readings, noise and Matérn prior, and one thread. Their processor time
includes set-up and warm-up, but not imports.

The two laws differ. Ours is the Gaussian posterior conditioned on a nonnegative history: it has a density, so
no value is exactly zero, and periods that the readings barely see add a little to the total. CUQIpy solves a
constrained least-squares problem for each random perturbation of the readings and the prior mean. That
projects the Gaussian posterior onto the constraints, and so puts probability on exact zeros. Its draws are
independent if the solver converges, so it is run with several limits on the solver's iterations.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

NODES = 121
END = 300.0
NOISE = 1e-3
CHAINS = 4
# Iterations of CUQIpy's solver (100 is its default), and draws per chain.
PEER_RUNS = [(100, 250), (1000, 100)]


def forward_matrix(places, times):
    """Concentrations at time END per nodal value of a piecewise linear inlet history, for v = D = 1."""
    from scipy.special import erfc, erfcx

    x, age = places[:, None], np.maximum(END - times, 1e-30)
    ahead, behind = (x - age) / (2 * np.sqrt(age)), (x + age) / (2 * np.sqrt(age))
    direct, image = erfc(ahead) / 2, np.exp(-(ahead**2)) * erfcx(behind) / 2
    step, ramp = direct + image, (age - x) * direct + (age + x) * image
    mean_step = -np.diff(ramp) / np.diff(times)
    return -np.diff(np.hstack([step[:, :1], mean_step, step[:, -1:]]))


def run_peer(problem_file, result_file, iterations, draws):
    """Runs under PEER_PYTHON, which need not have adr_inverse."""
    import cuqi

    problem = np.load(problem_file)
    np.random.seed(0)  # CUQIpy draws from NumPy's global generator
    start = time.process_time()
    history = cuqi.implicitprior.RegularizedGaussian(
        np.zeros(NODES), cov=problem["covariance"], constraint="nonnegativity", name="history"
    )
    model = cuqi.model.LinearModel(problem["forward"])
    readings = cuqi.distribution.Gaussian(model(history), cov=NOISE**2, name="readings")
    posterior = cuqi.distribution.JointDistribution(history, readings)(readings=problem["data"])
    chains = []
    for _ in range(CHAINS):
        sampler = cuqi.sampler.RegularizedLinearRTO(posterior, maxit=int(iterations))
        sampler.warmup(10).sample(int(draws))
        chains.append(sampler.get_samples().samples.T[-int(draws) :])
    np.savez(result_file, samples=chains, seconds=time.process_time() - start)


def prior_by_evidence(times, forward, data):
    """The Matérn prior that maximises the evidence of the unconstrained model."""
    from scipy.optimize import minimize

    from adr_inverse.bayes.gaussian import condition
    from adr_inverse.bayes.priors import matern

    def cost(logarithms):
        return -condition(matern(times, 0, *np.exp(logarithms)), forward / NOISE, data / NOISE).log_evidence

    sd, length = np.exp(minimize(cost, np.log([data.max(), END / 10]), method="Nelder-Mead").x)
    print(f"{NODES} nodes, prior sd {sd:.3g} and length {length:.3g}\n")
    return matern(times, 0, sd, length), {"mean": 0, "sd": sd, "length": length}


def report(name, samples, seconds, times, truth):
    """Print one row. Returns the least and the median effective samples per second over the nodes."""
    from adr_inverse.inference.convergence import Mixing

    mixing = Mixing.of(samples)
    sizes = np.nan_to_num(mixing.ess)
    rates = np.array([sizes.min(), np.median(sizes)]) / seconds
    mean = np.interp(truth[0], times, samples.mean(axis=(0, 1)))
    error = np.linalg.norm(mean - truth[1]) / np.linalg.norm(truth[1])
    total = np.trapezoid(mean, truth[0]) / np.trapezoid(truth[1], truth[0]) - 1
    print(
        f"| {name} | {seconds:.2f} | {rates[0]:.1f} | {rates[1]:.1f} | {np.nanmax(mixing.r_hat):.3f} "
        f"| {error:.3f} | {total:+.1%} | {(samples == 0).mean():.0%} |"
    )
    return rates


def main():
    from threadpoolctl import threadpool_limits

    import adr_inverse as adr

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_folder", type=Path)
    parser.add_argument("peer_python")
    arguments = parser.parse_args()
    places, data = np.loadtxt(arguments.data_folder / "samples.csv", delimiter=",", skiprows=1).T[:2]
    truth = np.loadtxt(arguments.data_folder / "true_history.csv", delimiter=",", skiprows=1).T
    times = np.linspace(0, END, NODES)
    forward = forward_matrix(places, times)
    prior, stated = prior_by_evidence(times, forward, data)

    maps = adr.Maps(forward, [f"{at:02}" for at in range(len(places))], END, times)
    case = adr.Case(
        sources={"source": {"prior": stated, "nonnegative": True}},
        initial={"known": 0},
        readings={"path": {"sensor": maps.sensor, "time": maps.time, "value": data}, "noise_sd": NOISE},
    )
    adr.run(case.replace({"inference.samples": 100}), maps=maps)  # for the imports
    with threadpool_limits(1):
        start = time.process_time()
        samples = adr.run(case, maps=maps).samples["source"]
        seconds = time.process_time() - start
    print("| Sampler | Seconds | Least ESS/s | Median ESS/s | R-hat | Error | Total's error | Exact zeros |")
    print("|---" * 8 + "|")
    ours, ratios = report("adr-inverse", samples, seconds, times, truth), {}

    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TQDM_DISABLE": "1"}
    with tempfile.TemporaryDirectory() as folder:
        problem_file, result_file = Path(folder, "problem.npz"), Path(folder, "result.npz")
        np.savez(problem_file, forward=forward, data=data, covariance=prior.covariance)
        for iterations, draws in PEER_RUNS:
            command = [arguments.peer_python, "-W", "ignore::FutureWarning", __file__, "--peer"]
            command += [problem_file, result_file, iterations, draws]
            subprocess.run(list(map(str, command)), check=True, env=environment, stdout=subprocess.DEVNULL)
            with np.load(result_file) as result:
                name = f"CUQIpy, {iterations} iterations"
                ratios[name] = ours / report(name, result["samples"], float(result["seconds"]), times, truth)
    print()
    for name, (least, median) in ratios.items():
        print(f"Against {name}: {least:.1f}× at the slowest node and {median:.1f}× at the median node.")
    print(f"Errors are those of the posterior mean, from t = {truth[0, 0]:.0f} to {truth[0, -1]:.0f}.\n")
    print(__doc__[__doc__.index("The two laws") :])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        run_peer(*sys.argv[2:])
    else:
        main()
