"""The initial state's posterior, against dense algebra on the assembled matrices."""

import numpy as np
import pytest
import scipy.sparse as sparse

from adr_inverse import Case, bayes, run
from adr_inverse.assembly.initial_state import fluctuation_by_modes
from adr_inverse.parallel import Team
from adr_inverse.pde.linalg import own_rows
from adr_inverse.pde.panels import PanelFactors
from adr_inverse.pde.selected_inverse import inverse_diagonal
from adr_inverse.site import prepare
from adr_inverse.workflow.model import Model

STEPS, EVERY, NOISE, MEAN, SD = 20, 2, 0.004, 0.3, 0.2
SOURCE = {
    "centre": [0.3, 0.6],
    "width": 0.1,
    "prior": {"mean": 0.1, "sd": 0.05, "length": 0.3},
    "truth": 0.12,
}
ELLIPTIC = {"initial.prior": {"mean": MEAN, "gamma": 0.3, "delta": 6.0}}


def field_case(changes=None, sensors=6):
    places = np.random.default_rng(1).uniform(0.05, 0.95, (sensors, 2))
    return Case(
        domain={"box": [[0, 0], [1, 1]], "cell_size": 0.06},
        flow={"kind": "uniform", "velocity": [0.2, 0.1]},
        transport={"diffusivity": 0.01},
        time={"end": 1.0, "steps": STEPS, "scheme": "implicit-euler"},
        initial={"infer": True, "prior": {"mean": MEAN, "sd": SD, "length": 0.5}, "truth": "sample"},
        sensors={
            "path": {"sensor": [f"s{i:02}" for i in range(sensors)], "x": places[:, 0], "y": places[:, 1]},
            "times": {"start": EVERY / STEPS, "stop": 1.0, "step": EVERY / STEPS},
        },
        readings={"noise_sd": NOISE},
        inference={"discrepancy": False},
        solver={"cache": False},
    ).replace(changes or {})


def problem_of(case):
    """On this rank alone, so that the reference does not depend on the ranks."""
    team = Team().alone()
    return Model(prepare(case, "run", team), team).problem


def dense_prior(prior):
    inverse = np.linalg.inv(own_rows(prior.operator).toarray())
    covariance = inverse @ own_rows(prior.mass) @ inverse
    sd = np.sqrt(covariance.diagonal())
    return covariance / np.outer(sd, sd) if prior.unit_sd else covariance


def dense_maps(problem):
    """The readings of each unknown of the initial state, then of each history node, by plain stepping."""
    system, size = problem.sweeps.system, problem.space.size
    mass = own_rows(system.mass).toarray()
    inverse = np.linalg.inv(mass + own_rows(system.stiffness).toarray() / STEPS)
    states, series = np.eye(size, size + (STEPS + 1) * len(problem.case.sources)), []
    for step in range(1, STEPS + 1):
        right = mass @ states
        if problem.case.sources:
            right[:, size + step] += system.loads[0] / STEPS
        states = inverse @ right
        series.append(problem.observer.probes @ states)
    return np.stack(series[EVERY - 1 :: EVERY], axis=1).reshape(-1, states.shape[1])


def dense_posterior(problem, values, scale):
    """The state's mean and covariance in the results' order, the histories' mean, and the log evidence."""
    size, matrix = problem.space.size, dense_maps(problem)
    prior = bayes.Gaussian.from_covariance(MEAN, scale**2 * dense_prior(problem.prior))
    if problem.case.sources:
        prior = bayes.Gaussian.independent(prior, bayes.matern(problem.site.clock.nodes, 0.1, 0.05, 0.3))
    cross, residual = prior.covariance @ matrix.T, values - matrix @ prior.mean
    spread = matrix @ cross + NOISE**2 * np.eye(len(values))
    weights, order = np.linalg.solve(spread, residual), np.argsort(problem.space.order)
    mean, covariance = (
        prior.mean + cross @ weights,
        prior.covariance - cross @ np.linalg.solve(spread, cross.T),
    )
    evidence = -(residual @ weights + np.linalg.slogdet(spread)[1]) / 2
    return mean[order], covariance[np.ix_(order, order)], mean[size:], evidence


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("changes", "sensors", "scale"),
    [
        ({}, 6, SD),
        (ELLIPTIC, 6, 1.0),
        ({"sources": {"leak": SOURCE}}, 6, SD),
        ({"domain.degree": 2, "domain.cell_size": 0.1}, 6, SD),
        ({"solver.linear": "iterative"}, 6, SD),
        ({}, 50, SD),
    ],
    ids=["alone", "elliptic", "with a source", "quadratic", "iterative", "wide blocks"],
)
def test_posterior_matches_dense_algebra(changes, sensors, scale):
    case = field_case(changes, sensors)
    results, problem = run(case), problem_of(case)
    mean, covariance, history, _ = dense_posterior(problem, results.fit["value"].to_numpy(), scale)
    sd, found = np.sqrt(covariance.diagonal()), results.initial
    order = np.argsort(problem.space.order)
    assert np.allclose(found[["x", "y"]], problem.space.points[order], atol=1e-12)
    assert np.abs(found["sd"] / sd - 1).max() < 1e-3
    assert np.abs((found["mean"] - mean) / sd).max() < 1e-3
    assert np.allclose(
        found["prior_sd"], scale * np.sqrt(dense_prior(problem.prior).diagonal())[order], rtol=1e-5
    )
    assert np.allclose(results.sources["mean"].to_numpy(dtype=float), history, rtol=1e-3)

    seen = dense_maps(problem)[:, : len(sd)] * scale / NOISE
    ratios = np.linalg.eigvalsh(seen @ dense_prior(problem.prior) @ seen.T)[::-1]
    assert np.allclose(results.spectrum[:10], ratios[:10], rtol=1e-3)
    # Whitened by the dense posterior, true samples are standard normal in every direction.
    white = np.linalg.solve(np.linalg.cholesky(covariance), (results.initial_samples - mean).T)
    assert abs(np.mean(white**2) - 1) < 4 * np.sqrt(2 / white.size)


def test_an_estimated_scale_is_averaged_over():
    values = run(field_case()).fit[["sensor", "time", "value"]]
    case = field_case({"initial.truth": None, "initial.prior.sd": None, "readings.path": values})
    results, problem = run(case), problem_of(case)
    estimate = results.estimates.set_index("key").loc["initial.prior.sd"]
    assert estimate["lower"] < SD < estimate["upper"]
    mean, covariance, *_ = dense_posterior(problem, values["value"].to_numpy(), estimate["mean"])
    sd = np.sqrt(covariance.diagonal())
    # The reference holds the scale at its mean, so the two differ by the scale's own uncertainty at most.
    spread = estimate["sd"] / estimate["mean"]
    assert np.abs(results.initial["sd"] / sd - 1).max() < spread
    assert np.abs((results.initial["mean"] - mean) / sd).max() < spread


def test_very_precise_readings_leave_a_small_positive_sd():
    results = run(field_case({"readings.noise_sd": 1e-7}, sensors=50))
    assert (results.initial["sd"] > 0).all()
    assert (results.initial["sd"] <= results.initial["prior_sd"]).all()
    assert results.initial["sd"].min() < 0.01 * SD


@pytest.mark.parametrize(("dimension", "cell_size"), [(1, 0.05), (2, 0.05), (3, 0.1)])
def test_a_prior_has_the_sd_and_length_that_it_states(dimension, cell_size):
    from scipy.special import gamma, kv

    length, smoothness = 0.5, 2 - dimension / 2
    changes = {
        "domain": {"box": [[0] * dimension, [1] * dimension], "cell_size": cell_size, "degree": 2},
        "flow": {},
        "sensors.path": {"sensor": ["s"], **{axis: [0.5] for axis in "xyz"[:dimension]}},
        "initial.prior.length": length,
    }
    problem = problem_of(field_case(changes))
    prior, points = problem.prior, problem.space.points
    places = [[0.25, 0.5, 0.5], [0.25 + length, 0.5, 0.5], [0, 0, 0], [1, 0.5, 0.5]]
    nodes = [np.linalg.norm(points - place[:dimension], axis=1).argmin() for place in places]
    rows = prior.solver.solve(sparse.eye_array(len(points), format="csr")[nodes].toarray() * prior.scaling)
    covariance = rows @ own_rows(prior.mass) @ rows.T
    assert np.allclose(covariance.diagonal(), 1, rtol=1e-5)
    distance = np.sqrt(8 * smoothness)
    matern = 2 ** (1 - smoothness) / gamma(smoothness) * distance**smoothness * kv(smoothness, distance)
    assert covariance[0, 1] == pytest.approx(matern, abs=0.02)


def test_forward_sweeps_of_the_modes_give_the_adjoint_sweeps_covariance():
    case = field_case({"initial.infer": False, "sources": {"leak": SOURCE}, "domain.cell_size": 0.04})
    model = Model(prepare(case, "run", Team()), Team())
    exact, factor = model.maps().error_factor, fluctuation_by_modes(model.problem)
    assert np.abs(factor @ factor.T - exact @ exact.T).max() < 1e-3 * np.sum(exact**2, axis=1).max()


def test_a_new_prior_noise_or_values_repeat_no_flow_or_transport(monkeypatch):
    flow = {"kind": "stokes", "walls": {"left": [0, 0.2]}}
    case = field_case({"solver.cache": True, "flow": flow, "sources": {"leak": SOURCE}})
    values = run(case).fit[["sensor", "time", "value"]]
    monkeypatch.setattr("adr_inverse.pde.flow.solve_flow", None)
    monkeypatch.setattr("adr_inverse.assembly.discretisation.Transport", None)
    changes = {
        "initial.truth": None,
        "initial.prior": {"mean": 0.0, "sd": 0.1, "length": 0.2},
        "sources.leak.prior.sd": 0.2,
        "readings": {"noise_sd": 0.01, "path": values.assign(value=values["value"] * 2)},
    }
    assert np.allclose(run(case.replace(changes)).initial["prior_sd"], 0.1)


def random_matrix(size, seed):
    """Sparse and diagonally dominant, with a symmetric pattern."""
    upper = sparse.random_array((size, size), density=min(1, 3 / size), rng=seed)
    return upper - 0.3 * upper.T + sparse.diags_array(1 + (upper + upper.T).sum(1))


@pytest.mark.parametrize("size", [1, 2, 33, 400])
def test_selected_inverse_matches_a_dense_inverse(size):
    matrix = random_matrix(size, size) + random_matrix(size, size).T
    assert np.allclose(inverse_diagonal(matrix), np.linalg.inv(matrix.toarray()).diagonal(), rtol=1e-12)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("size", [1, 33, 700])
def test_panel_solves_invert_the_matrix(size, transpose):
    matrix, block = random_matrix(size, size), np.random.default_rng(0).standard_normal((5, size))
    solved = PanelFactors(matrix).solve(block, transpose, 0.0)
    assert np.allclose(solved @ (matrix if transpose else matrix.T), block, atol=1e-12)


@pytest.mark.mpi
@pytest.mark.parametrize(
    "flow",
    [
        {"kind": "stokes", "walls": {"left": [0, 1], "right": [0, -1]}, "corners": "driven"},
        {"kind": "navier-stokes", "reynolds": 40, "walls": {"top": [1, 0]}},
        {"kind": "navier-stokes", "reynolds": 40, "inlets": {"left": 1}, "outlets": ["top"]},
    ],
)
def test_the_flow_solvers_agree(flow):
    fields = []
    for solver in ({}, {"petsc": {"flow_pc_type": "lu"}}, {"linear": "iterative"}):
        case = field_case({"flow": flow, "domain.cell_size": 0.1, "solver": {"cache": False, **solver}})
        fields.append(Team().share(Model(prepare(case, "run", Team()), Team()).flow_fields))
    for other in fields[1:]:
        for name, values in fields[0].items():
            assert np.abs(other[name] - values).max() < 1e-6 * np.abs(values).max()
