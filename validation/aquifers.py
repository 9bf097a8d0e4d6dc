"""Heterogeneous aquifers in the real MODFLOW 6, whose refined transport runs are the reference.

Usage: python validation/aquifers.py [SEEDS]. It prints the table of docs/validation.md.
"""

import itertools
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import flopy
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

import adr_inverse as adr

mf6 = flopy.mf6
DAYS = 2190.0
QUARTERS = np.arange(1, 25) * DAYS / 24
POROSITY = 0.25
DISPERSIVITIES = {"longitudinal": 10.0, "transverse": 2.0, "vertical": 0.2}
RELEASE = {"time": [0, 200, 300, 500, 700, DAYS], "value": [0, 0, 0.2, 0.226, 0, 0]}  # kg/day
MASS = np.trapezoid(RELEASE["value"], RELEASE["time"])
TOP, DEPTH = 12.0, 12.0
# The quickest of the settings that we tried. The problem is linear, so one outer iteration solves it.
SOLVER = {"inner_dvclose": 1e-4, "outer_dvclose": 1e9, "rcloserecord": 1e3, "relaxation_factor": 0.97}


def run(simulation):
    simulation.write_simulation(silent=True)
    finished, lines = simulation.run_simulation(silent=True, report=True)
    assert finished, "\n".join(lines[-20:])


@dataclass(frozen=True)
class Aquifer:
    """A confined aquifer of 400 m by 240 m with recharge, a pumping well and a leak. ln K has an sd of 0.8.

    Places are moved to the centres of cells, which stay centres when a cell is cut into an odd number.
    """

    layers: int
    seed: int
    columns: int = 30
    rows: int = 18

    @property
    def cell(self):
        return 400 / self.columns

    def index(self, x, y, parts=1):
        """The row and the column."""
        return int(self.rows * parts - y * parts // self.cell - 1), int(x * parts // self.cell)

    def centre(self, x, y):
        return [(value // self.cell + 0.5) * self.cell for value in (x, y)]

    @property
    def leak(self):
        return [*self.centre(86, 126), TOP - DEPTH / 6]

    @property
    def wells(self):
        """Three are screened over the whole depth, and two are points. `pump` draws on the deepest layer."""
        places = [(150, 126), (206, 140), (246, 113), (180, 113), (273, 126), (326, 126)]
        table = pd.DataFrame([self.centre(*place) for place in places], columns=["x", "y"])
        ends = [(12, 0), (12, 0), (12, 0), (10, 10), (6, 6), (DEPTH / self.layers, 0)]
        return table.assign(sensor=[*"ABCDE", "pump"], z=[z for z, _ in ends], z2=[z for _, z in ends])

    def conductivity(self):
        """Smooth over about 30 m, whatever the cells."""
        noise = np.random.default_rng(self.seed).standard_normal((self.layers, self.rows, self.columns))
        field = gaussian_filter(noise, (0, *[25 / self.cell] * 2))
        return np.array([8, 3, 12][: self.layers])[:, None, None] * np.exp(0.8 * field / field.std())

    def _grid(self, kind, model, parts, slabs):
        count = self.layers * slabs
        kind(
            model,
            length_units="meters",
            nlay=count,
            nrow=self.rows * parts,
            ncol=self.columns * parts,
            delr=self.cell / parts,
            delc=self.cell / parts,
            top=TOP,
            botm=TOP - DEPTH * np.arange(1, count + 1) / count,
        )

    def _cells(self, x, y, layer, parts, slabs):
        """Those that make up one cell of the unrefined grid."""
        row, column = self.index(x, y)
        corner = np.array([layer * slabs, row * parts, column * parts])
        return [tuple(corner + offset) for offset in np.ndindex(slabs, parts, parts)]

    def solve_flow(self, folder, parts=1, slabs=1):
        """Each cell is cut into `parts` × `parts` × `slabs`."""
        simulation = mf6.MFSimulation(sim_ws=folder, verbosity_level=0)
        mf6.ModflowTdis(simulation, time_units="days")
        mf6.ModflowIms(
            simulation, inner_dvclose=1e-9, outer_dvclose=1e-8, inner_maximum=2000, rcloserecord=1e-7
        )
        model = mf6.ModflowGwf(simulation, modelname="flow", save_flows=True)
        self._grid(mf6.ModflowGwfdis, model, parts, slabs)
        conductivity = np.kron(self.conductivity(), np.ones((slabs, parts, parts)))
        mf6.ModflowGwfic(model, strt=22)
        mf6.ModflowGwfnpf(
            model, k=conductivity, k33=conductivity / 5, save_specific_discharge=True, save_saturation=True
        )
        heads = [
            ((layer, row, column), head)
            for layer, row in np.ndindex(conductivity.shape[:2])
            for column, head in ((parts // 2, 23.0), (self.columns * parts - 1 - parts // 2, 20.0))
        ]
        mf6.ModflowGwfchd(model, stress_period_data=heads)
        mf6.ModflowGwfrcha(model, recharge=4e-4)
        # The well keeps its size on a finer grid. In one small cell, MODFLOW's transport is unstable.
        x, y = self.wells.iloc[-1][["x", "y"]]
        shifts = self.cell * np.arange(-(self.columns // 120), self.columns // 120 + 1)
        pumped = [
            cell
            for east, north in itertools.product(shifts, repeat=2)
            for cell in self._cells(x + east, y + north, self.layers - 1, parts, slabs)
        ]
        mf6.ModflowGwfwel(model, stress_period_data=[(cell, -60 / len(pumped)) for cell in pumped])
        saved = [("HEAD", "ALL"), ("BUDGET", "ALL")]
        mf6.ModflowGwfoc(model, budget_filerecord="flow.cbc", head_filerecord="flow.hds", saverecord=saved)
        run(simulation)
        return Path(folder)

    def write_transport(self, flow, steps, parts=1, slabs=1):
        """A transport model on the saved `flow`, with `steps` in each quarter.

        Central differences are of second order at these Péclet numbers, and MODFLOW's TVD only of first.
        """
        simulation = mf6.MFSimulation(sim_ws=flow / f"transport{steps}", verbosity_level=0)
        mf6.ModflowTdis(simulation, time_units="days", perioddata=[(DAYS, steps * len(QUARTERS), 1)])
        mf6.ModflowIms(simulation, linear_acceleration="bicgstab", **SOLVER)
        model = mf6.ModflowGwt(simulation, modelname="solute")
        self._grid(mf6.ModflowGwtdis, model, parts, slabs)
        mf6.ModflowGwtic(model, strt=0)
        mf6.ModflowGwtmst(model, porosity=POROSITY)
        mf6.ModflowGwtadv(model, scheme="central")
        along, across, upward = DISPERSIVITIES.values()
        mf6.ModflowGwtdsp(model, alh=along, ath1=across, ath2=upward, atv=upward)
        mf6.ModflowGwtssm(model)
        mf6.ModflowGwtfmi(model, packagedata=[("GWFHEAD", "../flow.hds"), ("GWFBUDGET", "../flow.cbc")])
        x, y, z = self.leak
        cell = (int((TOP - z) / DEPTH * self.layers * slabs), *self.index(x, y, parts))
        series = {"time_series_namerecord": "leak", "interpolation_methodrecord": "linear"}
        series["timeseries"] = [(time, 1000 * rate) for time, rate in zip(*RELEASE.values(), strict=True)]
        mf6.ModflowGwtsrc(model, stress_period_data=[(cell, "leak")], timeseries=series)
        saved = [("CONCENTRATION", "FREQUENCY", steps)]
        mf6.ModflowGwtoc(model, concentration_filerecord="solute.ucn", saverecord=saved)
        simulation.write_simulation(silent=True)
        return simulation

    def read_curves(self, simulation, parts=1, slabs=1):
        """(wells, quarters), in mg/L."""
        with flopy.utils.HeadFile(Path(simulation.sim_path) / "solute.ucn", text="concentration") as saved:
            fields = saved.get_alldata()
        curves = []
        for name, x, y, z, z2 in self.wells[["sensor", "x", "y", "z", "z2"]].to_numpy():
            row, column = self.index(x, y, parts)
            if name == "pump":
                curves.append(
                    np.mean(
                        [fields[:, *cell] for cell in self._cells(x, y, self.layers - 1, parts, slabs)], 0
                    )
                )
            elif z == z2:
                curves.append(fields[:, int((TOP - z) / DEPTH * self.layers * slabs), row, column])
            else:
                curves.append(fields[:, :, row, column].mean(1))
        return np.array(curves)

    def reference(self, folder, parts, slabs, steps):
        """Refined in space, and extrapolated from `steps` and twice as many, which are of first order."""
        slabs = slabs if self.layers > 1 else 1
        flow, curves = self.solve_flow(folder, parts, slabs), []
        for count in (steps, 2 * steps):
            run(simulation := self.write_transport(flow, count, parts, slabs))
            curves.append(self.read_curves(simulation, parts, slabs))
        return 2 * curves[1] - curves[0]

    def case(self, flow):
        return adr.Case(
            units={"time": "day", "concentration": "mg/L"},
            flow={"kind": "modflow", "path": flow},
            transport={"porosity": POROSITY}
            | {f"{key}_dispersivity": own for key, own in DISPERSIVITIES.items()},
            time={"end": DAYS},
            sources={"leak": {"centre": self.leak, "truth": RELEASE}},
            initial={"known": 0},
            sensors={"path": self.wells, "times": QUARTERS},
        )

    def on_the_refined_flow(self, folder, parts):
        """Our curves in the reference's own flow, in which the pump is many cells."""
        wells, shifts = self.wells, self.cell / parts * (np.arange(parts) - parts // 2)
        east, north = np.transpose(list(itertools.product(shifts, repeat=2)))
        pump = wells.iloc[[-1] * len(east)]
        pump = pump.assign(
            sensor=[f"pump{at}" for at in range(len(east))], x=pump["x"] + east, y=pump["y"] + north
        )
        curves = curves_of(self.case(folder).replace({"sensors.path": pd.concat([wells[:-1], pump])}))
        return np.vstack([curves[: len(wells) - 1], curves[len(wells) - 1 :].mean(0)])

    def sampled(self, curves, seed):
        """With 15% error, and as a laboratory reports them: below a fiftieth of the peak, as a non-detect."""
        values = curves * np.exp(
            0.15 * np.random.default_rng(seed).standard_normal(curves.shape) - 0.15**2 / 2
        )
        limit = float(f"{curves.max() / 50:.1g}")
        text = [f"{value:.3g}" if value >= limit else f"<{limit:g}" for value in values.ravel()]
        names, times = self.wells["sensor"].repeat(len(QUARTERS)), np.tile(QUARTERS, len(curves))
        return pd.DataFrame({"sensor": names.to_numpy(), "time": times, "value": text})


def curves_of(case):
    return adr.simulate(case).readings["value"].to_numpy().reshape(-1, len(QUARTERS))


def main(seeds=3):
    print("| Layers | Seed | Same flow | Coarse flow | Mass, kg | Its error |\n" + "|---" * 6 + "|")
    for (layers, parts), seed in itertools.product([(1, 5), (3, 3)], range(int(seeds))):
        aquifer = Aquifer(layers, seed + 1)
        with tempfile.TemporaryDirectory() as name:
            case, refined = aquifer.case(aquifer.solve_flow(Path(name) / "model")), Path(name) / "refined"
            reference = aquifer.reference(refined, parts, 5, 4)
            same, coarse = (
                np.abs(curves - reference).max() / reference.max()
                for curves in (aquifer.on_the_refined_flow(refined, parts), curves_of(case))
            )
            total = adr.run(case.replace({"readings.path": aquifer.sampled(reference, seed)})).total("leak")
        mass = f"{total['mean']:.1f} ({total['lower']:.0f} to {total['upper']:.0f})"
        error = total["mean"] / MASS - 1
        print(f"| {layers} | {seed + 1} | {same:.1%} | {coarse:.1%} | {mass} | {error:+.1%} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
