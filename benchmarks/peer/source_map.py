"""The study's source map F with hIPPYlib, by one forward solve per column.

Each solve takes any amplitude history and runs from t = 0 to the last reading. It makes no use of
the columns being unit pulses, which are zero at first and shifted copies of each other.
"""

import argparse
from pathlib import Path
from time import perf_counter

import dolfin as dl
import hippylib as hp
import numpy as np
from common import factorised, load_mesh, viscous, wall_driven_flow
from ufl.core.expr import Expr

REYNOLDS = 50.0
DIFFUSIVITY = 0.05
END, STEPS = 1.0, 100
CENTRE, WIDTH, STRENGTH = (0.5, 0.35), 0.05, 0.05
SENSORS = np.array([(x, y) for x in (0.2, 0.4) for y in (0.2, 0.4, 0.6, 0.8)])
READ_STEPS = range(10, 91)
SOURCE_QUADRATURE = 16  # enough for cells twice as wide as the source


def navier_stokes(v: Expr, w: Expr) -> Expr:
    """The weak form of Re (v·∇)v − Δv."""
    return viscous(v, w) + REYNOLDS * dl.dot(dl.grad(v) * v, w)


class SourceProblem:
    """(M + dt K) uₙ₊₁ = M uₙ + dt f θₙ₊₁ in P1, from u₀ = 0."""

    def __init__(self, mesh: dl.Mesh, velocity: dl.Function) -> None:
        self.space = dl.FunctionSpace(mesh, "P", 1)
        u, w = dl.TrialFunction(self.space), dl.TestFunction(self.space)
        step = END / STEPS
        transport = DIFFUSIVITY * dl.dot(dl.grad(u), dl.grad(w)) + dl.dot(velocity, dl.grad(u)) * w
        offset = dl.SpatialCoordinate(mesh) - dl.Constant(CENTRE)
        density = dl.exp(-dl.dot(offset, offset) / (2 * WIDTH**2)) / (2 * np.pi * WIDTH**2)
        self.load = dl.assemble(step * STRENGTH * density * w * dl.dx(degree=SOURCE_QUADRATURE))
        self.mass = dl.assemble(u * w * dl.dx)
        self.solver = factorised(dl.assemble((u * w + step * transport) * dl.dx))
        self.observation = hp.assemblePointwiseObservation(self.space, SENSORS)

    def readings(self, amplitude: np.ndarray) -> np.ndarray:
        """The readings (sensors × times,), sensor-major, of `amplitude` (STEPS + 1,)."""
        state, right = dl.Function(self.space).vector(), self.load.copy()
        readings = []
        for step in range(1, READ_STEPS[-1] + 1):
            self.mass.mult(state, right)
            right.axpy(amplitude[step], self.load)
            self.solver.solve(state, right)
            if step in READ_STEPS:
                readings.append((self.observation * state).get_local())
        return np.transpose(readings).ravel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mesh", type=Path, help=".npz with points and cells")
    parser.add_argument("out", type=Path, help=".npz for source_map, flow_seconds and map_seconds")
    arguments = parser.parse_args()
    mesh = load_mesh(arguments.mesh)

    start = perf_counter()
    velocity = wall_driven_flow(mesh, navier_stokes, driven_corners=False)
    flow_done = perf_counter()
    problem = SourceProblem(mesh, velocity)
    source_map = np.column_stack([problem.readings(pulse) for pulse in np.eye(STEPS + 1)])
    map_done = perf_counter()
    np.savez(
        arguments.out, source_map=source_map, flow_seconds=flow_done - start, map_seconds=map_done - flow_done
    )


if __name__ == "__main__":
    main()
