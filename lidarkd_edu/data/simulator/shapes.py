"""Boxes, balls, rods and rings, and where a ray meets them.

Every shape is a unit solid, stretched, turned and moved. Undoing that on the ray leaves the
distance along it unchanged, so only the unit solids need an intersection formula.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lidarkd_edu.data.simulator.surfaces import Surface

Vector = Sequence[float] | np.ndarray
Span = tuple[np.ndarray, np.ndarray]
"""The t at which rays o + t d enter and leave a solid. They miss it unless enter < leave."""


def unit_cube(o: np.ndarray, d: np.ndarray) -> Span:
    """Cross |p| <= 1 on each of K axes, from the origin o (K,) along directions d (K, N)."""
    with np.errstate(divide="ignore", invalid="ignore"):  # Parallel to a face: t is infinite.
        middle, half = -o[:, None], np.copysign(1.0, d)
        return ((middle - half) / d).max(axis=0), ((middle + half) / d).min(axis=0)


def unit_sphere(o: np.ndarray, d: np.ndarray) -> Span:
    """Solve |o + t d| = 1 for t. Shapes as in `unit_cube`; with K = 2 it is a circle."""
    a, b, c = (d * d).sum(axis=0), o @ d, o @ o - 1
    with np.errstate(invalid="ignore"):  # No root: NaN, which compares as a miss.
        root = np.sqrt(b * b - a * c)
        return (-b - root) / a, (-b + root) / a


def unit_cylinder(o: np.ndarray, d: np.ndarray) -> Span:
    """Cross what is inside both the unit circle in x, y and the slab |z| <= 1."""
    circle, slab = unit_sphere(o[:2], d[:2]), unit_cube(o[2:], d[2:])
    return np.maximum(circle[0], slab[0]), np.minimum(circle[1], slab[1])


def unit_ring(o: np.ndarray, d: np.ndarray) -> Span:
    """A flat cylinder that lets rays through its middle: a bicycle's wheel."""
    enter, leave = unit_cylinder(o, d)
    radius = np.hypot(o[0] + enter * d[0], o[1] + enter * d[1])
    return np.where(radius > 0.82, enter, np.nan), leave


@dataclass(frozen=True)
class Shape:
    """The points centre + axes @ p, for every p in a unit solid."""

    solid: Callable[[np.ndarray, np.ndarray], Span]
    centre: np.ndarray  # (3,)
    axes: np.ndarray  # (3, 3), a half-axis in each column
    surface: Surface
    instance: int = 0

    def moved(self, rotation: np.ndarray, shift: Vector, instance: int = 0) -> "Shape":
        """Rotate (3, 3) or scale about the origin, then shift (3,); perhaps give an instance id."""
        centre, axes = rotation @ self.centre + shift, rotation @ self.axes
        return Shape(self.solid, centre, axes, self.surface, instance or self.instance)


def turn(yaw: float = 0.0, pitch: float = 0.0) -> np.ndarray:
    """The rotation (3, 3) by `pitch` about y, nose down, and then by `yaw` about z."""
    c, s, cp, sp = np.cos(yaw), np.sin(yaw), np.cos(pitch), np.sin(pitch)
    return np.array([[c * cp, -s, c * sp], [s * cp, c, s * sp], [-sp, 0, cp]])


def box(surface: Surface, centre: Vector, size: Vector, pitch: float = 0.0) -> Shape:
    return Shape(unit_cube, np.array(centre), turn(pitch=pitch) * size / 2, surface)


def ball(surface: Surface, centre: Vector, size: Vector) -> Shape:
    return Shape(unit_sphere, np.array(centre), np.diag(size) / 2, surface)


def rod(surface: Surface, start: Vector, end: Vector, radius: float) -> Shape:
    x, y, z = half = np.subtract(end, start) / 2
    rotation = turn(np.arctan2(y, x), np.arctan2(np.hypot(x, y), z))
    axes = rotation * (radius, radius, np.linalg.norm(half))
    return Shape(unit_cylinder, start + half, axes, surface)


def wheel(
    surface: Surface, x: float, y: float, radius: float, width: float, spoked: bool = False
) -> Shape:
    """A wheel that stands on the ground at (x, y) and rolls along x."""
    axes = np.array([[radius, 0, 0], [0, 0, width / 2], [0, radius, 0]])
    return Shape(unit_ring if spoked else unit_cylinder, np.array([x, y, radius]), axes, surface)


def corners(shapes: list[Shape]) -> np.ndarray:
    """The corners (S, 8, 3) of the box around each shape."""
    signs = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])
    centres, axes = np.array([s.centre for s in shapes]), np.array([s.axes for s in shapes])
    return centres[:, None] + signs @ axes.transpose(0, 2, 1)


def normals(shapes: list[Shape], owner: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The outward unit normals (N, 3) at points (N, 3) that lie on shapes[owner], (N,)."""
    to_unit = np.linalg.inv([s.axes for s in shapes])[owner]
    p = np.einsum("nij,nj->ni", to_unit, points - np.array([s.centre for s in shapes])[owner])
    on_face = np.abs(p) > 1 - 1e-6
    flat = on_face.any(axis=1, keepdims=True)
    sphere = np.array([s.solid is unit_sphere for s in shapes])[owner, None]
    unit_normal = np.where(sphere, p, np.where(flat, p * on_face, p * (1, 1, 0)))
    normal = np.einsum("nji,nj->ni", to_unit, unit_normal)  # Normals take the inverse transpose.
    return normal / np.linalg.norm(normal, axis=1, keepdims=True)
