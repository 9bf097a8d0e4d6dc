"""Our whole inversion against one transport run of MODFLOW 6, on a flow model of 100,860 cells.

Usage: python benchmarks/versus_modflow.py. It takes about ten minutes.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import command, row, table, write_case

sys.path.append(str(Path(__file__).parent.parent / "validation"))
import aquifers

STEPS = (10, 20, 40)  # in a quarter


def main():
    aquifer = aquifers.Aquifer(layers=1, seed=1, columns=410, rows=246)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flow, runs = aquifer.solve_flow(folder / "model"), {}
        for steps in STEPS:
            simulation, start = aquifer.write_transport(flow, steps), time.perf_counter()
            assert simulation.run_simulation(silent=True)[0]
            runs[steps] = time.perf_counter() - start, aquifer.read_curves(simulation)
            assert runs[steps][1].min() > -0.01, "MODFLOW's run is unstable"
        # MODFLOW's own limit of short steps, so the error of its grid counts against us alone.
        coarse, middle, fine = (curves for _, curves in runs.values())
        reference = (8 * fine - 6 * middle + coarse) / 3
        case = aquifer.case(flow)
        aquifer.sampled(reference, 1).to_csv(folder / "samples.csv", index=False)
        aquifer.wells.to_csv(folder / "wells.csv", index=False)
        tables = case.model_dump(
            include={"units", "flow", "transport", "time", "initial"}, exclude_unset=True
        )
        tables |= {"sensors": {"path": "wells.csv"}, "readings": {"path": "samples.csv"}}
        path = write_case(folder, tables | {"sources": {"leak": {"centre": aquifer.leak}}})
        command("run", path, "--out", folder / "out")  # compiles the forms
        ours = command("run", path, "--out", folder / "out")
        rows = [("our inversion, with its report", ours.seconds, aquifers.curves_of(case))]
    rows += [(f"MODFLOW 6, {24 * steps} steps", *run) for steps, run in runs.items()]
    table("One process each", ["Job", "Seconds", "Times ours", "Error, % of the peak"])
    for job, seconds, curves in rows:
        row(job, seconds, seconds / ours.seconds, 100 * np.abs(curves - reference).max() / reference.max())
    print(f"\nOur peak memory: {ours.megabytes:,.0f} MB")


if __name__ == "__main__":
    main()
