"""hIPPYlib's initial-condition example, tuned for accuracy: rank 100, LU prior, exact prior variance."""

import argparse
from pathlib import Path

import dolfin as dl
import hippylib as hp
import numpy as np
import ufl
from common import REPEATED_LU, factorised, load_mesh, viscous, wall_driven_flow
from ufl.core.expr import Expr

DIFFUSIVITY = 0.001
END, STEPS = 4.0, 40
READ_STEPS = range(10, 41, 2)
RELATIVE_NOISE = 0.01
GAMMA, DELTA, PRIOR_MEAN = 1.0, 8.0, 0.25
TRUTH = "fmin(0.5, exp(-100 * (pow(x[0] - 0.35, 2) + pow(x[1] - 0.7, 2))))"
RANK, OVERSAMPLING = 100, 20
EXAMPLE_REYNOLDS = 100.0
SEED = 1


def example_momentum(v: Expr, w: Expr) -> Expr:
    """The weak form of Re (∇v)ᵀv − ∇·(∇v + ∇vᵀ), which the published example solves.

    Its first term is a gradient, so this too is Stokes flow, with another discretisation error.
    """
    return dl.inner(dl.grad(v) + dl.grad(v).T, dl.grad(w)) + EXAMPLE_REYNOLDS * dl.dot(dl.grad(v) * w, v)


class Transport:
    """Implicit Euler steps L uₙ₊₁ = S uₙ, stabilised by least squares on the whole step's residual."""

    def __init__(self, space: dl.FunctionSpace, velocity: dl.Function, sensors: np.ndarray) -> None:
        u, w = dl.TrialFunction(space), dl.TestFunction(space)
        step, size = END / STEPS, dl.CellDiameter(space.mesh())
        tau = ufl.min_value(size**2 / (2 * DIFFUSIVITY), size / dl.sqrt(dl.dot(velocity, velocity)))
        strong_u, strong_w = (
            f + step * (dl.dot(velocity, dl.grad(f)) - DIFFUSIVITY * dl.div(dl.grad(f))) for f in (u, w)
        )
        weak = u * w + step * (
            DIFFUSIVITY * dl.dot(dl.grad(u), dl.grad(w)) + dl.dot(velocity, dl.grad(u)) * w
        )
        left = dl.assemble((weak + tau * strong_u * strong_w) * dl.dx)
        self.carry = dl.assemble(u * (w + tau * strong_w) * dl.dx)
        self.solver, self.adjoint_solver = factorised(left), factorised(hp.Transpose(left))
        self.observation = hp.assemblePointwiseObservation(space, sensors)
        self.state, self.right = dl.Function(space).vector(), dl.Function(space).vector()

    def forward(self, initial: dl.Vector, readings: hp.TimeDependentVector) -> None:
        """readings = G initial, with one frame of sensor values for each of READ_STEPS."""
        for step in range(1, STEPS + 1):
            self.carry.mult(initial if step == 1 else self.state, self.right)
            self.solver.solve(self.state, self.right)
            if step in READ_STEPS:
                self.observation.mult(self.state, readings.view(step))

    def adjoint(self, weights: hp.TimeDependentVector, out: dl.Vector) -> None:
        """out = Gᵀ weights."""
        out.zero()
        for step in range(STEPS, 0, -1):
            if step in READ_STEPS:
                self.observation.transpmult(weights.view(step), self.right)
                out.axpy(1.0, self.right)
            self.adjoint_solver.solve(self.state, out)
            self.carry.transpmult(self.state, out)

    def new_readings(self) -> hp.TimeDependentVector:
        readings = hp.TimeDependentVector(READ_STEPS)
        for frame in readings.data:
            self.observation.init_vector(frame, 0)
        return readings


class InitialStateModel:
    """The part of hIPPYlib's `Model` interface that `ReducedHessian` calls on a linear problem.

    The state is the readings, so no history of fields is stored. The misfit Hessian GᵀG / σ² is then
    a forward sweep in `applyC`, a scaling in `applyWuu` and an adjoint sweep in `applyCt`.
    """

    gauss_newton_approx = True  # exact, since the readings are linear in the initial state

    def __init__(self, transport: Transport, prior: hp.SqrtPrecisionPDE_Prior, noise_sd: float) -> None:
        self.transport, self.prior, self.noise_sd = transport, prior, noise_sd

    def generate_vector(self, component: int) -> dl.Vector | hp.TimeDependentVector:
        if component != hp.PARAMETER:
            return self.transport.new_readings()
        vector = dl.Vector()
        self.init_parameter(vector)
        return vector

    def init_parameter(self, vector: dl.Vector) -> None:
        self.prior.init_vector(vector, 0)

    def applyC(self, direction: dl.Vector, out: hp.TimeDependentVector) -> None:
        self.transport.forward(direction, out)

    def solveFwdIncremental(self, out: hp.TimeDependentVector, right: hp.TimeDependentVector) -> None:
        out.zero()
        out.axpy(1.0, right)

    solveAdjIncremental = solveFwdIncremental

    def applyWuu(self, readings: hp.TimeDependentVector, out: hp.TimeDependentVector) -> None:
        out.zero()
        out.axpy(self.noise_sd**-2, readings)

    def applyCt(self, weights: hp.TimeDependentVector, out: dl.Vector) -> None:
        self.transport.adjoint(weights, out)

    def applyR(self, direction: dl.Vector, out: dl.Vector) -> None:
        self.prior.R.mult(direction, out)


def low_rank_posterior(model: InitialStateModel, rng: hp.Random) -> hp.GaussianLRPosterior:
    probes = hp.MultiVector(model.generate_vector(hp.PARAMETER), RANK + OVERSAMPLING)
    rng.normal(1.0, probes)
    misfit_hessian = hp.ReducedHessian(model, misfit_only=True)
    values, vectors = hp.doublePassG(misfit_hessian, model.prior.R, model.prior.Rsolver, probes, RANK)
    return hp.GaussianLRPosterior(model.prior, values, vectors)


def posterior_mean(
    model: InitialStateModel, posterior: hp.GaussianLRPosterior, data: hp.TimeDependentVector
) -> dl.Vector:
    """The MAP point m₀ + H⁻¹Gᵀ(data − G m₀) / σ², by CG with the low-rank Hessian as preconditioner."""
    predicted = model.generate_vector(hp.STATE)
    descent, update = model.generate_vector(hp.PARAMETER), model.generate_vector(hp.PARAMETER)
    model.transport.forward(model.prior.mean, predicted)
    model.transport.adjoint((data - predicted) * model.noise_sd**-2, descent)
    solver = hp.CGSolverSteihaug()
    solver.parameters["rel_tolerance"] = 1e-6
    solver.parameters["print_level"] = -1
    solver.set_operator(hp.ReducedHessian(model))
    solver.set_preconditioner(posterior.Hlr)
    solver.solve(update, descent)
    if not solver.converged:
        raise RuntimeError(f"the MAP point was not found: {solver.reason[solver.reasonid]}")
    return model.prior.mean + update


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mesh", type=Path, help=".npz with points and cells")
    parser.add_argument("sensors", type=Path, help=".csv with the columns x and y")
    parser.add_argument("out", type=Path, help=".npz for the fields, the noise sd and the readings")
    parser.add_argument("--example-flow", action="store_true", help="discretise the flow as the example does")
    arguments = parser.parse_args()
    mesh = load_mesh(arguments.mesh)
    table = np.genfromtxt(arguments.sensors, delimiter=",", names=True, usecols=("x", "y"))
    rng = hp.Random(seed=SEED)

    space = dl.FunctionSpace(mesh, "P", 2)
    momentum = example_momentum if arguments.example_flow else viscous
    velocity = wall_driven_flow(mesh, momentum, driven_corners=True)
    transport = Transport(space, velocity, np.column_stack([table["x"], table["y"]]))
    prior_mean = dl.interpolate(dl.Constant(PRIOR_MEAN), space).vector()
    prior = hp.BiLaplacianPrior(
        space, GAMMA, DELTA, mean=prior_mean, robin_bc=True, solver_type="lu", lu_method=REPEATED_LU
    )

    data = transport.new_readings()
    transport.forward(dl.interpolate(dl.Expression(TRUTH, degree=2), space).vector(), data)
    noise_sd = RELATIVE_NOISE * data.norm("linf", "linf")
    rng.normal_perturb(noise_sd, data)

    model = InitialStateModel(transport, prior, noise_sd)
    posterior = low_rank_posterior(model, rng)
    mean = posterior_mean(model, posterior, data)
    posterior_variance, prior_variance, _ = posterior.pointwise_variance(method="Exact")
    np.savez(
        arguments.out,
        points=space.tabulate_dof_coordinates(),
        mean=mean.get_local(),
        prior_sd=np.sqrt(prior_variance.get_local()),
        posterior_sd=np.sqrt(posterior_variance.get_local()),
        noise_sd=noise_sd,
        readings=data.get_local().reshape(len(READ_STEPS), -1).T,  # (sensors, times), with their noise
    )


if __name__ == "__main__":
    main()
