"""The storage zone, against its Laplace transform and against the limits in which it is something simpler."""

import mpmath
import numpy as np
import pytest
from pde.cases import WIND, box_case, check_close, readings, uniform, whole_initial_map

from adr_inverse import export

TIMES = np.linspace(0.2, 3, 15)


def laplace_solution(x, time, retardation, decay, ratio, exchange, own_decay):
    """A step at the inlet of a half line, with v = 1 and D = 0.05."""

    def transform(p):
        rate = exchange / ratio
        loss = retardation * p + decay + exchange * (1 - rate / (p + rate + own_decay))
        return mpmath.exp(x * (1 - mpmath.sqrt(1 + 0.2 * loss)) / 0.1) / p

    return float(mpmath.invertlaplace(transform, time, method="dehoog"))


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("dimension", "numbers"),
    [
        (1, (1, 0, 0.5, 1.5, 0)),
        (1, (1.4, 0.2, 2, 0.3, 0.4)),
        (2, (1, 0, 0.5, 1.5, 0)),
        (3, (1, 0, 0.5, 1.5, 0)),
    ],
)
def test_storage_matches_its_laplace_solution(dimension, numbers):
    retardation, decay, *storage = numbers
    changes = {
        "flow": uniform(*[1, 0, 0][:dimension]),
        "transport.storage": dict(zip(("ratio", "exchange", "decay"), storage, strict=True)),
        "transport.retardation": retardation,
        "transport.decay": decay,
        "boundaries.left.value": 1,
        "domain.degree": 2,
        "time": {"end": 3, "steps": 30},
    }
    found = readings(
        box_case([2, 0.05, 0.05][:dimension], 0.025, [[0.8, 0.02, 0.03][:dimension]], TIMES, changes)
    )
    check_close(found[0], [laplace_solution(0.8, time, *numbers) for time in TIMES], 1e-3)


def plume(changes):
    source = {"sources.a": {"centre": [0.3, 0.4], "width": 0.1, "truth": lambda time: np.sin(3 * time) ** 2}}
    return box_case([1, 1], 0.1, [[0.6, 0.5], [0.8, 0.7]], [0.5, 1], source | changes)


@pytest.mark.parametrize(
    "changes", [{}, {"flow": {"kind": "log", "path": WIND}}, {"time.scheme": "galerkin"}]
)
def test_a_quick_exchange_is_retardation(changes):
    quick = {"transport.storage": {"ratio": 0.5, "exchange": 1e6}}
    changes = changes | {"initial.known": {"centre": [0.5, 0.5], "width": 0.2, "height": 1}}
    check_close(
        readings(plume(changes | quick)), readings(plume(changes | {"transport.retardation": 1.5})), 1e-4
    )


@pytest.mark.mpi
@pytest.mark.parametrize("flow", [uniform(0.6, 0.2), {"kind": "log", "path": WIND}])
def test_the_adjoint_of_both_zones(flow):
    def state(points):
        return np.cos(points @ [2, 3])

    exchange = {"elsewhere": 0, "pool": 3}
    changes = {"flow": flow, "transport.storage": {"ratio": 0.5, "exchange": exchange}, "sources": None}
    changes |= {"domain.regions.pool": [[0.4, 0], [1, 1]], "boundaries.top.value": 0}
    matrix, points = whole_initial_map(export(plume(changes | {"initial": None})))
    check_close(matrix @ state(points), readings(plume(changes | {"initial.known": state})).ravel(), 1e-5)
