"""The weighed methane releases at Chilbolton, with the defaults.

Usage: chilbolton.py DATA [pooled] [single] [timing] [search], where DATA holds chilbolton/source1 and
source2.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import adr_inverse as adr

BOX = [[30, -10], [90, 110]]
AROUND = pd.Timedelta(minutes=10)  # of the record, on each side of a single release


def releases_of(folder):
    return pd.read_csv(folder / "releases.csv", parse_dates=["on", "off"])


def true_rate(releases):
    return np.average(releases["rate"], weights=(releases["off"] - releases["on"]).dt.total_seconds())


def tables(folder, releases, job, whole=True):
    """The case for those `releases`. `job` is "known", "search", or "timing" for unknown on and off times."""
    times = pd.to_datetime(pd.read_csv(folder / "wind.csv")["time"])
    start, end = times.min() - pd.Timedelta(minutes=1), times.max()
    if not whole:
        start, end = max(start, releases["on"].min() - AROUND), min(end, releases["off"].max() + AROUND)
    on = [[str(each.on), str(each.off)] for each in releases.itertuples()]
    source = {} if job == "timing" else {"constant": True, "on": on}
    centre = releases[["x", "y", "z"]].iloc[0].tolist()
    return {
        "units": {"concentration": "ppm", "molar_mass": 16.04, "rate": "kg/h"},
        "flow": {"kind": "surface-layer", "path": str(folder / "wind.csv"), "height": 1.6},
        "time": {"start": str(start), "end": str(end)},
        "sensors": {"path": str(folder / "beams.csv"), "window": 60},
        "readings": {"path": str(folder / "readings.csv")},
    } | (
        {"search": {"box": BOX, "height": 0.3, "width": 1} | source}
        if job == "search"
        else {"sources": {"leak": {"centre": centre} | source}}
    )


def switches(results, releases):
    """The minutes from each true on and off to the nearest one of the mean history, which is on above half
    of its rate."""
    history = results.sources["mean"].to_numpy() > results.rates["mean"].iloc[0] / 2
    nodes = pd.Series(results.clock.dates(results.clock.nodes))
    edges = (nodes + nodes.diff().shift(-1) / 2)[:-1]
    for column, sign in (("on", 1), ("off", -1)):
        found = edges[np.diff(history.astype(int)) == sign]
        yield from ((found - moment).abs().min().total_seconds() / 60 for moment in releases[column])


def one_run(folder, job, release=None):
    releases = releases_of(folder)
    releases, started = releases if release is None else releases[releases["release"] == release], time.time()
    results, true = adr.run(adr.Case(**tables(folder, releases, job, release is None))), true_rate(releases)
    rate = results.rates.iloc[0]
    row = {"job": job, "source": folder.name, "release": release or "all", "true": true}
    row |= rate[["mean", "lower", "upper"]].to_dict() | {"error": rate["mean"] / true - 1}
    row |= {"covered": rate["lower"] <= true <= rate["upper"], "ratio": rate["upper"] / rate["lower"]}
    if job == "timing":
        row["minutes"] = np.median(list(switches(results, releases)))
    if job == "search":
        place, boxes = (
            releases[["x", "y"]].iloc[0],
            results.location.query("source == 'found 1' and in_region"),
        )
        inside = ((boxes[["x", "y"]] - place).abs() <= boxes[["dx", "dy"]].to_numpy() / 2).all(axis=1).any()
        row |= {"found": len(results.found), "one": results.count[1], "in region": inside}
        row["metres"] = np.linalg.norm(results.found[["x", "y"]].iloc[0] - place)
    converged = not any("not converged" in text for text in results.warnings)
    return row | {
        "converged": converged,
        "draws": results.diagnostics["draws"],
        "seconds": time.time() - started,
    }


if __name__ == "__main__":
    folders, wanted = sorted(Path(sys.argv[1], "chilbolton").resolve().glob("source*")), sys.argv[2:]
    singles = [(folder, number) for folder in folders for number in releases_of(folder)["release"]]
    runs = {
        "pooled": [(folder, "known", None) for folder in folders],
        "single": [(folder, "known", number) for folder, number in singles],
        "timing": [
            (folder, "timing", number) for folder, number in (*singles, *((own, None) for own in folders))
        ],
        "search": [(folder, "search", None) for folder in folders],
    }
    with ProcessPoolExecutor(2) as pool:
        for name in wanted or runs:
            table = pd.DataFrame(pool.map(one_run, *zip(*runs[name], strict=True)))
            print(table.round(3).to_string(index=False), flush=True)
            print(f"median error {table['error'].abs().median():.3f}\n")
