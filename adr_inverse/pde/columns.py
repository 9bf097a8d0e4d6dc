"""A plume's crosswind integral C(x, z), from u(z) ∂C/∂x = ∂/∂z (K(z) ∂C/∂z).

That is the transport equation in still water, with x as time, u as the capacity and K/u as the diffusivity.
"""

import numpy as np
import scipy.linalg

from ..arrays import Array
from ..meshing.mesh import Mesh
from ..parallel import Team
from ..site.water import Water
from .linalg import Settings
from .space import Grid, Space
from .transport import Current, Medium, Transport


def vertical_modes(levels: Array, speed: Array, mixing: Array, team: Team) -> tuple[Array, Array]:
    """The rates λ and shapes φ with C = Σₖ φₖ(z) φₖ(source) exp(−λₖ x) for a release of one.

    `levels` are (columns, levels), and u and K are given between them. The results are (columns, modes) and
    (columns, levels, modes). `team` is of one rank.
    """
    count, size = levels.shape
    # All columns are pieces of one mesh, so that they take one assembly.
    points = levels + 2 * levels.max() * np.arange(count)[:, None]
    lower = (size * np.arange(count)[:, None] + np.arange(size - 1)).ravel()
    space = Space(
        Grid(Mesh(np.zeros(1), points.reshape(-1, 1), np.column_stack([lower, lower + 1])), team), 1
    )
    still = Water(np.zeros(1), speed.ravel())
    medium = Medium(1.0, 0.0, (mixing / speed).ravel(), 0.0, 0.0)
    transport = Transport(space, medium, Current(lambda *_: still, still, 0.0), [], Settings())
    system, blocks = transport.system(still), []
    for matrix in (system.stiffness, system.mass):
        starts, columns, values = matrix.getValuesCSR()
        row, column = space.order[np.repeat(np.arange(space.size), np.diff(starts))], space.order[columns]
        blocks.append(np.zeros((count, size, size)))
        blocks[-1][row // size, row % size, column % size] = transport.capacity * values
    rates, shapes = zip(*map(scipy.linalg.eigh, *blocks), strict=True)
    return np.maximum(rates, 0), np.array(shapes)
