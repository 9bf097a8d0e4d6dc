"""Whatever PETSc is told, a solve is either right or refused. The default solvers are the reference."""

import sys

import numpy as np
import pytest
import scipy.sparse as sparse
from hypothesis import given
from hypothesis import strategies as st
from pde.cases import box_case, check_close, readings, uniform

from adr_inverse import InputError, SolverError, check, export, simulate
from adr_inverse.pde.cholmod import cholesky_factor
from adr_inverse.pde.selected_inverse import inverse_diagonal

CAVITY = {"kind": "navier-stokes", "reynolds": 100, "walls": {"top": [1, 0]}}


def case_with(options):
    """A case that runs the solver to which the options belong."""
    prefix = next(iter(options)).partition("_")[0]
    sampled = {"truth": "sample", "prior": {"mean": 0, "sd": 1}}
    changes = {
        "flow": CAVITY if prefix == "flow" else uniform(0.3, 0),
        "time.scheme": "galerkin" if prefix == "spacetime" else "exponential",
        "solver.method": "full" if prefix == "spacetime" else "auto",
        "initial": sampled if prefix == "prior" else {"known": 0},
        "solver.petsc": options,
        "sources.a": {"centre": [0.5, 0.5], "truth": 1},
    }
    return box_case([1, 1], 0.125, [[0.4, 0.4], [0.8, 0.7]], [0.5, 1], changes)


@pytest.mark.mpi
@pytest.mark.parametrize(
    "options",
    [
        {"transport_ksp_type": "preonly"},
        {"transport_ksp_type": "preonly", "transport_pc_type": "lu"},
        {"transport_ksp_type": "bcgs", "transport_pc_type": "jacobi"},
        {"transport_ksp_rtol": 0.01, "transport_sub_pc_factor_levels": 1},
        {"transport_pc_type": "gamg", "transport_mg_levels_ksp_max_it": 3},
        {"transport_pc_hypre_boomeramg_strong_threshold": 0.7},  # for the second attempt
        {"prior_ksp_type": "cg", "prior_ksp_rtol": 0.01},
        {"spacetime_ksp_type": "preonly", "spacetime_mat_mumps_icntl_14": 200},
        {"transport_ksp_atol": 1e-3},
        {"flow_snes_atol": 1e30, "flow_ksp_type": "gmres", "flow_ksp_atol": 1e-3},
        {"flow_snes_type": "ksponly"},
        {"flow_snes_rtol": 0.01, "flow_fieldsplit_p_pc_type": "jacobi"},
    ],
    ids=str,
)
def test_options_do_not_change_the_answer(options):
    case = case_with(options)
    check_close(readings(case), readings(case.replace({"solver.petsc": None})), 1e-6)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transport_ksp_max_it": 1, "transport_pc_type": "none"}, "transport solver did not converge"),
        ({"transport_ksp_type": "preonly", "transport_pc_type": "none"}, "transport solver did not converge"),
        (
            {"transport_ksp_norm_type": "none", "transport_ksp_max_it": 1, "transport_pc_type": "none"},
            "did not converge",
        ),
        ({"spacetime_ksp_type": "preonly", "spacetime_pc_type": "jacobi"}, "spacetime solver did not"),
        ({"flow_ksp_type": "gmres", "flow_ksp_max_it": 1, "flow_pc_type": "none"}, "Stokes solve failed"),
        ({"flow_snes_type": "ksponly", "flow_pc_type": "jacobi"}, "Stokes solve failed"),
        ({"flow_snes_max_it": 1}, "flow did not converge"),
    ],
    ids=str,
)
def test_a_failing_solver_ends_the_job_with_a_message(options, message, folder):
    for job in (export, simulate):
        with pytest.raises(SolverError, match=message):
            job(case_with(options), folder / "out")
    assert not list(folder.glob("out/[!.]*"))


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transport_ksp_type": "cg", "transport_pc_typ": "lu"}, "option 'transport_pc_typ'"),
        (
            {"transport_pc_type": "jacobi", "transport_pc_gamg_threshold": 0.1},
            "'transport_pc_gamg_threshold'",
        ),
        ({"transport_ksp_type": "cg", "flow_snes_maxit": 5}, "'flow_snes_maxit'"),  # no flow is solved here
        ({"prior_kps_type": "cg"}, "'prior_kps_type'"),
        ({"spacetime_ksp_rtoll": 1e-9}, "'spacetime_ksp_rtoll'"),
        ({"transport_pc_type": "no-such-kind"}, "no-such-kind"),
        ({"transport_ksp_max_it": "many"}, "many"),
    ],
    ids=str,
)
def test_a_misspelt_option_is_refused_before_any_solve(options, message):
    for job in (check, simulate):
        with pytest.raises(InputError, match=rf"solver\.petsc: .*{message}"):
            job(case_with(options))


def grid_matrix(rows, columns, diagonal):
    lines = [
        sparse.diags_array([-1, diagonal, -1], offsets=[-1, 0, 1], shape=(n, n)) for n in (rows, columns)
    ]
    return sparse.csr_array(sparse.kronsum(*lines))


# Under the largest diagonal the factor's fill underflows to zero.
@given(st.integers(2, 24), st.integers(2, 24), st.sampled_from([2.001, 3.0, 1e100]), st.integers(1, 2))
def test_the_selected_inverse_is_the_dense_one(rows, columns, diagonal, pieces):
    matrix = sparse.block_diag([grid_matrix(rows, columns, diagonal)] * pieces)
    np.testing.assert_allclose(inverse_diagonal(matrix), np.linalg.inv(matrix.toarray()).diagonal(), 1e-10)


def test_a_factor_is_freed_with_its_last_view():
    owner = cholesky_factor(grid_matrix(5, 5, 2.1))[0].data
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert sys.getrefcount(owner) <= 2  # this name, and the argument
