"""pyELQ and this package on the Chilbolton releases, as whole processes on one core.

Usage: versus_pyelq.py "PYTHON WITH PYELQ" DATA. benchmarks/peer/gas_release.py says how to make that Python.
"""

import json
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import command, measure, python, row, table, write_case

sys.path.append(str(Path(__file__).parents[1] / "validation"))
import chilbolton

PEER = Path(__file__).parent / "peer" / "gas_release.py"
OURS = "import json; print(json.dumps(api.run(argv[0]).rates.iloc[0][['mean', 'lower', 'upper']].to_dict()))"


def cut(folder, releases, target):
    """The record of those releases alone, so that both tools read the same files."""
    times = chilbolton.tables(folder, releases, "known", whole=False)["time"]
    target.mkdir()
    releases.to_csv(target / "releases.csv", index=False)
    pd.read_csv(folder / "beams.csv").to_csv(target / "beams.csv", index=False)
    for name in ("readings.csv", "wind.csv"):
        rows = pd.read_csv(folder / name)
        rows[rows["time"].between(times["start"], times["end"], "right")].to_csv(target / name, index=False)
    return target


def answer(usage, folder):
    rate, true = json.loads(usage.last_line), chilbolton.true_rate(chilbolton.releases_of(folder))
    text = f"{rate['mean']:.2f} ({rate['lower']:.2f} to {rate['upper']:.2f})"
    return text, abs(rate["mean"] / true - 1), rate["lower"] <= true <= rate["upper"]


def main(peer, data, work):
    folders = sorted(Path(data, "chilbolton").resolve().glob("source*"))
    pooled = [(folder, job) for job in ("known", "search") for folder in folders]
    singles = [
        (cut(folder, own, work / f"release{number}"), "known")
        for folder in folders
        for number, own in chilbolton.releases_of(folder).groupby("release")
    ]
    theirs = {job: measure(*shlex.split(peer), PEER, *job) for job in pooled + singles}
    ours, written = {}, {}
    for folder, job in pooled[:1] + pooled + singles:  # the first run compiles
        case = write_case(
            work / f"{folder.name}-{job}", chilbolton.tables(folder, chilbolton.releases_of(folder), job)
        )
        ours[folder, job] = python(OURS, case)
        if (folder, job) in pooled:
            written[folder, job] = command("run", case, "--out", case.parent / "out")
    table(
        "Pooled",
        ["Job", "pyELQ, s", "Ours, s", "Ratio", "With the report, s", "Ratio", "MB", "pyELQ", "Ours"],
    )
    for job in pooled:
        other, own, whole = theirs[job], ours[job], written[job]
        times = (
            other.seconds,
            own.seconds,
            other.seconds / own.seconds,
            whole.seconds,
            other.seconds / whole.seconds,
        )
        rates = (answer(each, job[0])[0] for each in (other, own))
        row(f"{job[0].name}, {job[1]}", *times, f"{other.megabytes:.0f}, {own.megabytes:.0f}", *rates)
        print(other.last_line, file=sys.stderr)
    table("Single releases", ["Tool", "Median error", "Covered", "Median s"])
    for name, usages in (("pyELQ", theirs), ("Ours", ours)):
        _, errors, covered = zip(*(answer(usages[job], job[0]) for job in singles), strict=True)
        seconds = float(np.median([usages[job].seconds for job in singles]))
        row(name, f"{np.median(errors):.1%}", f"{sum(covered)} of {len(singles)}", seconds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        main(*sys.argv[1:3], Path(work))
