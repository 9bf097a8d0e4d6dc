"""The velocity that walls and inlets prescribe."""

import numpy as np
import scipy.sparse.linalg
import ufl

from ..arrays import Array
from ..case.sections import Flow
from ..errors import InputError
from .linalg import own_rows, total, whole
from .space import Space, assemble_matrix, assemble_vector


def boundary_velocity(space: Space, flow: Flow) -> Array:
    """The velocity at each node and ghost of a P2 space: NaN where it is free."""
    grid = space.grid
    named = {name: grid.facets(name) for name in (*flow.walls, *flow.inlets, *flow.outlets)}
    velocity = np.full(space.points.shape, np.nan)
    fixed_walls = np.setdiff1d(grid.exterior, np.concatenate(list(named.values())))
    walls = [(fixed_walls, np.zeros(grid.mesh.dimension))] + [
        (named[name], np.array(v)) for name, v in flow.walls.items()
    ]
    for facets, value in walls:
        nodes = space.on_boundary(facets)
        disputed = ~np.isnan(velocity[nodes, 0]) & (velocity[nodes] != value).any(1)
        velocity[nodes] = np.where(
            disputed[:, None], velocity[nodes] + value if flow.corners == "driven" else 0, value
        )
    for name, speed in flow.inlets.items():
        nodes = space.on_boundary(named[name])
        velocity[nodes] = np.array(speed) * _developed_profile(space, name, named[name])[nodes]
    return velocity


def _developed_profile(space: Space, name: str, facets: Array) -> Array:
    """Inward duct flow of mean speed one: −Δw = const on the inlet, and w = 0 on its rim."""
    grid, team = space.grid, space.team
    surface, normal = grid.surface(name, 4), ufl.FacetNormal(grid.domain)
    trial, test = ufl.TrialFunction(space.functions), ufl.TestFunction(space.functions)
    along = ufl.Identity(grid.mesh.dimension) - ufl.outer(normal, normal)
    laplacian = assemble_matrix(grid.compile(ufl.inner(along * ufl.grad(trial), ufl.grad(test)) * surface))
    weights = np.concatenate(team.everyone(assemble_vector(grid.compile(test * surface))))
    direction = grid.constant(np.zeros(grid.mesh.dimension))
    flux_form, inward = grid.compile(-ufl.dot(direction, normal) * test * surface), []
    for axis in np.eye(grid.mesh.dimension):
        direction.value[:] = axis
        inward.append(total(team, assemble_vector(flux_form).sum(keepdims=True))[0])
    inner = np.setdiff1d(space.on_boundary(facets), space.on_boundary(np.setdiff1d(grid.exterior, facets)))
    inner = np.concatenate(team.everyone(inner[inner < space.size] + space.index_map.local_range[0]))
    if not len(inner) or np.linalg.norm(inward) < 0.9 * weights.sum():
        raise InputError(
            f"flow.inlets: '{name}' must be a flat piece of the boundary, at least two cells wide. "
            "Use flow.walls."
        )
    profile = np.zeros(space.total)
    profile[inner] = scipy.sparse.linalg.spsolve(
        own_rows(whole(laplacian, team))[inner][:, inner], weights[inner]
    )
    profile *= weights.sum() / (weights @ profile)
    local = space.index_map.local_to_global(np.arange(len(space.points), dtype=np.int32))
    return np.outer(profile[local], np.array(inward) / np.linalg.norm(inward))
