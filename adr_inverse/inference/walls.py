"""A standard normal vector restricted to gaps + normals @ x >= 0."""

import math

import numpy as np

from ..arrays import Array

MOST_BOUNCES = 2000


def nearest_inside(gaps: Array, normals: Array) -> Array:
    """The point nearest the origin that is clear of all walls, by Lawson and Hanson's reduction to
    non-negative least squares."""
    from scipy.optimize import nnls

    lengths = np.linalg.norm(normals, axis=1) + 1e-300
    gaps, normals = gaps / lengths - 1e-3, normals / lengths[:, None]
    if gaps.min(initial=1) > 0:
        return np.zeros(normals.shape[1])
    scale = -gaps.min()
    matrix, target = np.vstack([normals.T, -gaps / scale]), np.r_[np.zeros(normals.shape[1]), 1.0]
    residual = matrix @ nnls(matrix, target, maxiter=50 * len(gaps))[0] - target
    return -scale * residual[:-1] / residual[-1]


def glide(
    position: Array, velocity: Array, duration: float, gaps: Array, normals: Array
) -> tuple[Array | None, int]:
    """Exact Hamiltonian motion with reflections (Pakman and Paninski, 2014): its end, and how often it
    bounced. After a quarter turn with no wall, the end is independent of the start."""
    along, across = normals @ position, normals @ velocity
    for bounces in range(MOST_BOUNCES):
        # A wall's distance is gap + amplitude · cos(t − phase), and falls through zero at these times.
        amplitudes = np.hypot(along, across)
        near = np.flatnonzero(amplitudes > np.abs(gaps))
        times = np.arctan2(across[near], along[near]) + np.arccos(-gaps[near] / amplitudes[near])
        time = min(max(times.min(initial=duration), 0.0), duration)
        cos, sin = math.cos(time), math.sin(time)
        position, velocity = cos * position + sin * velocity, cos * velocity - sin * position
        if time == duration:
            return position, bounces
        duration -= time
        normal = normals[near[times.argmin()]]
        velocity -= 2 * (normal @ velocity) / (normal @ normal) * normal
        along, across = cos * along + sin * across, normals @ velocity
    return None, MOST_BOUNCES
