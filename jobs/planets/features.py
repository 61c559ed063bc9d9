"""From slices of patch means to features, columns, targets and similarity edges, in physical units.

Shapes: T slices, N nodes, V variables, W steps, Z levels, C column channels, H horizons, O outputs.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from campaign_jobs.planets.archive import Array
from campaign_jobs.planets.layout import Layout
from campaign_jobs.planets.patches import Patches

SIMILAR = 5  # similarity edges from each node


@dataclass
class Climate:
    """The training statistics that the anomalies and the regime flag are computed from."""

    means: list[float]  # of each variable's last value
    threshold: float | None  # of the regime


def _named(values: Array, layout: Layout) -> dict[str, Array]:
    return {name: values[..., index] for index, name in enumerate(layout.variables)}


def _log_dust(dust: Array) -> Array:
    logarithm: Array = np.log(np.maximum(dust, 0) + 1e-6)
    return logarithm


def _speed(values: dict[str, Array], layout: Layout) -> Array:
    speed: Array = np.hypot(*(values[name] for name in layout.wind or ()))
    return speed


def _uplift(values: dict[str, Array], warmth: Array, layout: Layout) -> Array:
    uplift: Array = _speed(values, layout) * np.maximum(warmth, 0) * _log_dust(values[str(layout.dust)])
    return uplift


def flags(records: Array, layout: Layout, climate: Climate) -> Array:
    """[T, N]: whether the regime variable is above its threshold at the last step."""
    last = _named(records["history"][..., -1], layout)
    if not layout.regime or climate.threshold is None:
        return np.zeros(records["history"].shape[:2], dtype=bool)
    return last[layout.regime] > climate.threshold


def _descriptors(records: Array, patches: Patches, climate: Climate) -> list[Array]:
    layout = patches.layout
    last = _named(records["history"][..., -1], layout)
    means = dict(zip(layout.variables, climate.means, strict=True))
    row, column = np.divmod(np.arange(patches.nodes), len(patches.lon))
    found = []
    if layout.dust:
        found += [_log_dust(last[layout.dust]), np.sqrt(np.maximum(last[layout.dust], 0))]
    if layout.wind:
        found.append(_speed(last, layout))
    found += [last[name] - means[name] for name in (layout.temperature, layout.pressure) if name]
    if layout.regime:
        found.append(flags(records, layout, climate))
    found += [row / len(patches.lat), column / len(patches.lon)]
    if layout.uplift:
        found.append(_uplift(last, last[str(layout.temperature)], layout))
    if layout.seasonal:
        angles = [np.radians(records["season"][:, None])] if layout.season else []
        angles.append(2 * np.pi * (records["time"][:, None] / layout.day + patches.lon[column] / 360))
        found += [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
    return found


def _profile_statistics(records: Array, patches: Patches) -> list[Array]:
    found = []
    for name in patches.layout.variables:
        if name in patches.layered:
            profile = records["profiles"][:, patches.layered.index(name)]  # [T, Z, N]
            band = max(1, profile.shape[1] // 5)
            low, high = profile[:, :band].mean(axis=1), profile[:, -band:].mean(axis=1)
            found += [low, high, profile.std(axis=1), low - high]
        else:
            found += [np.zeros(1)] * 4
    return found


def features(records: Array, patches: Patches, climate: Climate) -> Array:
    """[T, N, F]: the history, variable by variable, then the descriptors, then the profile statistics."""
    history = records["history"].reshape(len(records), patches.nodes, -1)
    static = [*_descriptors(records, patches, climate), *_profile_statistics(records, patches)]
    table = np.empty((*history.shape[:2], history.shape[2] + len(static)), np.float32)
    table[..., : history.shape[2]] = history
    for index, values in enumerate(static, history.shape[2]):
        table[..., index] = values
    return table


def columns(records: Array, patches: Patches) -> Array:
    """[T, C, Z, N]: the last step's profiles, with surface fields repeated on all levels."""
    layout = patches.layout
    last = _named(records["history"][..., -1], layout)
    table = np.empty((len(records), len(layout.column), len(patches.upward), patches.nodes), np.float32)
    for channel, name in enumerate(layout.column):
        if name in patches.layered:
            table[:, channel] = records["profiles"][:, patches.layered.index(name)]
        else:
            table[:, channel] = last[name][:, None]
    return table


def targets(records: Array, room: Array, layout: Layout) -> Array:
    """[T, N, H, O] for the first T = len(room) records.

    `room[t]` counts the slices from t to the end of its stretch or part. Targets beyond that are NaN.
    """
    history = records["history"]
    means = history.reshape(-1, layout.window) @ np.full(layout.window, 1 / layout.window, np.float32)
    means = means.reshape(history.shape[:-1])
    table = np.full(
        (len(room), history.shape[1], len(layout.horizons), len(layout.outputs)), np.nan, np.float32
    )
    for index, horizon in enumerate(layout.horizons):
        now = np.flatnonzero(horizon < room)
        table[now, :, index, : len(layout.variables)] = future = means[now + horizon]
        if layout.uplift:
            heat = layout.variables.index(str(layout.temperature))
            warming = future[..., heat] - history[now, :, heat, -1]
            table[now, :, index, -1] = _uplift(_named(future, layout), warming, layout)
    return table


def most_similar(scaled: Array) -> Array:
    """[N, F] → [N, K]: the other nodes of one slice that are nearest by cosine, the lower index on a tie."""
    unit = scaled / np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1e-12)
    cosine = unit @ unit.T
    np.fill_diagonal(cosine, -np.inf)
    nearest = np.empty((len(unit), min(SIMILAR, len(unit) - 1)), np.int16)
    for rank in range(nearest.shape[1]):
        nearest[:, rank] = best = cosine.argmax(axis=1)
        cosine[np.arange(len(unit)), best] = -np.inf
    return nearest
