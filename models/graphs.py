"""Fixed graphs between stations, in float64 NumPy. `lonlat` is [N, 2]: longitude, latitude in degrees."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
LocalMap = Literal["plain", "horizon"]

EARTH_RADIUS_KM = 6371.0
SAME_PLACE_KM = 0.01  # the least length to scale by, for sensors on one mast


def _radians(lonlat: ArrayLike) -> Array:
    degrees = np.asarray(lonlat, dtype=np.float64)
    if degrees.ndim != 2 or degrees.shape[1] != 2:
        raise ValueError(f"Station positions must have shape [stations, 2], not {list(degrees.shape)}.")
    if not np.isfinite(degrees).all() or (np.abs(degrees[:, 1]) > 90).any():
        raise ValueError("Station positions must be finite (longitude, latitude) pairs in degrees.")
    return np.radians(degrees)


def great_circle(lonlat: ArrayLike) -> Array:
    """Great-circle distances in radians, [N, N], by the haversine formula."""
    position = _radians(lonlat)
    half = np.sin((position[:, None] - position) / 2) ** 2
    cos = np.cos(position[:, 1])
    angles: Array = 2 * np.arcsin(np.sqrt((half[..., 1] + np.outer(cos, cos) * half[..., 0]).clip(max=1)))
    return angles


def distance_km(lonlat: ArrayLike) -> Array:
    """Great-circle distances, [N, N]."""
    return EARTH_RADIUS_KM * great_circle(lonlat)


def dtw(profiles: ArrayLike) -> Array:
    """Exact dynamic-time-warping distances [N, N] between profiles [N, hours].

    For [N, hours, variables], the mean of the variables' distances.
    """
    values = np.atleast_3d(np.asarray(profiles, dtype=np.float64))
    if not np.isfinite(values).all():
        raise ValueError("Daily profiles must be finite.")
    stations, hours, variables = values.shape
    # One row of the table of costs, for all pairs at once. Column 0 is the border.
    above = np.full((hours + 1, stations, stations, variables), np.inf)
    above[0] = 0
    for i in range(hours):
        row = np.full_like(above, np.inf)
        for j in range(hours):
            gap = np.abs(values[:, None, i] - values[None, :, j])
            row[j + 1] = gap + np.minimum(np.minimum(above[j + 1], row[j]), above[j])
        above = row
    distances: Array = above[-1].mean(-1)
    return distances


def _nearest(distance: Array) -> NDArray[np.bool_]:
    """Join each station to its ⌊√N⌋ nearest others, in both directions, so that none is left alone."""
    others = distance + np.diag(np.full(len(distance), np.inf))
    places = others.argsort(axis=1, kind="stable").argsort(axis=1)
    joined: NDArray[np.bool_] = places < min(math.isqrt(len(distance)), len(distance) - 1)
    return joined | joined.T


def geographic(lonlat: ArrayLike, sigma_km: float | None = 500.0, cutoff_km: float | None = 500.0) -> Array:
    """STGODE's graph of nearby stations, [N, N], with weights exp(-distance² / σ²).

    A scale that is None is taken from the network. The edges then go to each station's nearest others, and
    σ² is the product of the mean lengths of the edges at the two ends, which keeps a remote station joined.
    """
    distance = distance_km(lonlat)
    edges = (
        _nearest(distance)
        if cutoff_km is None
        else (distance < cutoff_km) & ~np.eye(len(distance), dtype=bool)
    )
    if sigma_km is not None:
        return np.where(edges, np.exp(-((distance / sigma_km) ** 2)), 0)
    spacing = ((distance * edges).sum(1) / edges.sum(1).clip(min=1)).clip(min=SAME_PLACE_KM)
    return np.where(edges, np.exp(-(distance**2) / np.outer(spacing, spacing)), 0)


def semantic(profiles: ArrayLike, epsilon: float | None = 0.8) -> Array:
    """STGODE's graph of stations with like daily cycles, [N, N]. With no `epsilon`, the most alike."""
    distance = dtw(profiles)
    return (_nearest(distance) if epsilon is None else distance < epsilon) * (1 - np.eye(len(distance)))


def normalised(adjacency: ArrayLike) -> Array:
    """STGODE's Â = 0.4 (I + D^-½ A D^-½)."""
    edges = np.asarray(adjacency, dtype=np.float64)
    degree = edges.sum(1).clip(min=1e-4)
    graph: Array = 0.4 * (np.eye(len(edges)) + edges / np.sqrt(np.outer(degree, degree)))
    return graph


@dataclass(frozen=True)
class Geometry:
    """CLCRN's edges from each station to its k nearest, itself first."""

    neighbours: NDArray[np.intp]  # [N, k]
    distance: Array  # [N, k], radians
    ratio: Array  # [N, k], the edge's share of the angle around the station
    features: Array  # [N, k, 4]: the station's longitude and latitude, and the neighbour's local offset


def local_geometry(lonlat: ArrayLike, neighbours: int, local_map: LocalMap = "plain") -> Geometry:
    """Equal distances are ordered by station number. `neighbours` is cut to N."""
    position = _radians(lonlat)
    angles = great_circle(lonlat)
    nearest = np.argsort(angles - np.eye(len(angles)), axis=1, kind="stable")[:, :neighbours]
    distance = np.take_along_axis(angles, nearest, axis=1)
    if local_map == "plain":
        offset = position[nearest] - position[:, None]
        offset -= 2 * np.pi * np.sign(offset) * (np.abs(offset) > np.pi)
    else:
        offset = distance[..., None] * _horizon_directions(position, nearest)
    ratio = np.stack([_angle_ratios(row) for row in np.arctan2(offset[..., 1], offset[..., 0])])
    centre = np.broadcast_to(position[:, None], offset.shape)
    return Geometry(nearest, distance, ratio, np.concatenate([centre, offset], axis=-1))


def to_scale(geometry: Geometry) -> Geometry:
    """The geometry in the network's own units, in place of radians, in which one country is almost a point.

    Distances are in mean edge lengths. Positions and offsets are in radii of the network, from its middle.
    """
    position, offset = geometry.features[..., :2], geometry.features[..., 2:]
    position = (position - position[0] + np.pi) % (2 * np.pi) - np.pi  # in one piece across the date line
    position = position - position.mean(0)
    least = SAME_PLACE_KM / EARTH_RADIUS_KM
    radius = max(np.sqrt((position**2).sum(-1).mean()), least)
    return replace(
        geometry,
        distance=geometry.distance / max(geometry.distance[:, 1:].mean(), least),
        features=np.concatenate([position, offset], axis=-1) / radius,
    )


def _unit(vectors: Array) -> Array:
    length = np.linalg.norm(vectors, axis=-1, keepdims=True)
    unit: Array = np.divide(vectors, length, out=np.zeros_like(vectors), where=length > 0)
    return unit


def _horizon_directions(position: Array, nearest: NDArray[np.intp]) -> Array:
    lon, lat = position.T
    point = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)
    chord = point[nearest] - point[:, None]
    east = np.stack([-np.sin(lon), np.cos(lon)], axis=-1)[:, None]
    return _unit(np.stack([(_unit(chord[..., :2]) * east).sum(-1), chord[..., 2]], axis=-1))


def _angle_ratios(bearings: Array) -> Array:
    distinct, which, counts = np.unique(bearings, return_inverse=True, return_counts=True)
    # As in the authors' program, the gap from the last bearing to the first does not wrap around.
    gaps = np.abs(np.roll(distinct, -1) - distinct) + np.abs(distinct - np.roll(distinct, 1))
    ratios: Array = (gaps / (4 * np.pi * counts))[which]
    return ratios
