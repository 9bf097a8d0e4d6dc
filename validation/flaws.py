"""Coverage and sharpness on records with the flaws of real ones, with nothing stated but the physics.

Usage: mpirun -n 2 python validation/flaws.py FILE [SEEDS [FLAW ...]]. Each run adds a row to FILE, and the
runs that it already holds are not repeated.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import records
from mpi4py import MPI

import adr_inverse as adr

ON = 0.05  # of the true peak: the release counts as on above it
HEADER = "site,flaw,seed,covered,error,width,band,probability,from_zero,converged,r_hat,seconds\n"


def case_of(site, flaw, seed):
    record = records.record(site, flaw, seed)
    changes = {"readings": {"path": record.readings, "accuracy": 0}, "inference.seed": seed}
    return adr.Case(**records.physics(site)).replace(record.changes | changes), record.history


def one_run(site, flaw, seed, changes=None):
    (case, history), start = case_of(site, flaw, seed), time.perf_counter()
    results = adr.run(case.replace(changes or {}), comm=MPI.COMM_SELF)
    total, band = results.total("s"), results.sources
    within = (total["period"][0] <= records.FINE) & (total["period"][1] >= records.FINE)
    true, wanted = (
        np.trapezoid(history[within], records.FINE[within]),
        np.interp(band["time"], records.FINE, history),
    )
    on = (wanted > ON * history.max()) & band["time"].between(*total["period"])
    return {
        "site": site,
        "flaw": flaw,
        "seed": seed,
        "covered": total["lower"] <= true <= total["upper"],
        "error": abs(total["mean"] / true - 1) if true else np.nan,
        "width": (total["upper"] - total["lower"]) / true if true else np.nan,
        "band": ((band["lower"] <= wanted) & (wanted <= band["upper"]))[on].mean(),
        "probability": total["probability"],
        "from_zero": total["lower"] == 0,
        "converged": not any("not converged" in text for text in results.warnings),
        "r_hat": results.diagnostics["r_hat"]["s"],
        "seconds": time.perf_counter() - start,
    }


def summary(rows):
    rules = {"seed": "count", "covered": "mean", "error": "median", "width": "median", "band": "mean"}
    rules |= {"converged": "mean", "total converged": "mean", "seconds": "median"}
    rows = rows.assign(**{"total converged": ~(rows["r_hat"] > 1.05)})
    table = pd.concat([rows, rows.assign(flaw="all")]).groupby(["site", "flaw"]).agg(rules)
    return table.reindex(pd.MultiIndex.from_product([records.SENSORS, [*records.FLAWS, "all"]])).dropna(
        how="all"
    )


def main(file, seeds=40, *flaws):
    world = MPI.COMM_WORLD
    if not world.rank and not file.exists():
        file.write_text(HEADER)
    done = world.bcast(None if world.rank else set(pd.read_csv(file).iloc[:, :3].itertuples(False, None)))
    runs = [
        (site, flaw, seed)
        for seed in range(int(seeds))
        for site in records.SENSORS
        for flaw in flaws or records.FLAWS
    ]
    for run in [run for run in runs if run not in done][world.rank :: world.size]:
        pd.DataFrame([one_run(*run)]).to_csv(file, mode="a", header=False, index=False)
    world.barrier()
    if not world.rank:
        rows = pd.read_csv(file)
        print(summary(rows).round(3).to_string())
        empty = rows[rows["flaw"] == "no release"]
        print(
            empty.assign(under_half=empty["probability"] < 0.5)
            .groupby("site")[["under_half", "from_zero"]]
            .mean()
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
