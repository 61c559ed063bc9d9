"""A small made-up network for the demo and for tests. No value in it was ever observed."""

from __future__ import annotations

import numpy as np

from campaign_jobs.stations.network import Floats, Network, Station


def synthetic_network(stations: int = 6, hours: int = 87_672, seed: int = 0) -> Network:
    """Daily and yearly cycles, weather that crosses the stations from the west, noise and a few gaps."""
    random = np.random.default_rng(seed)
    east = np.linspace(0, 1, stations)
    north = random.uniform(0, 1, stations)
    shape = (hours, stations)

    def weather(memory: float) -> Floats:
        """Noise of SD 1 that is smooth over `memory` hours, and takes 6 hours to cross the network."""
        frequency = 2 * np.pi * np.fft.rfftfreq(hours)[:, None]
        spectrum = np.fft.rfft(random.normal(size=(hours, 1)), axis=0) / (1 + (memory * frequency) ** 2)
        field = np.fft.irfft(spectrum * np.exp(-6j * frequency * east), hours, axis=0)
        return np.asarray(field / field.std() + random.normal(0, 0.1, shape))

    hour = np.arange(hours)[:, None]
    day = np.cos(2 * np.pi * (hour - 14) / 24) * (0.6 + 0.6 * east)
    year = -np.cos(2 * np.pi * (hour / 24 - 15) / 365.25)
    low, warmth, moisture = weather(18), weather(24), weather(6)
    values = {
        "temperature": (11 + 7 * year + 4 * day + 2.5 * warmth).round(1),
        "pressure": (1014 - 8 * low - 0.5 * day).round(1),
        "humidity": (70 - 11 * day - 4 * year + 5 * low + 6 * moisture).clip(5, 100).round(),
        "wind_speed": (5.5 - 2 * east + 1.5 * low + 0.8 * day + weather(3)).clip(0).round(1),
        "wind_direction": (240 + 70 * weather(12)).round(-1) % 360,
        "precipitation": (random.exponential(1, shape) * (low + moisture - 1.5).clip(0)).round(1),
    }
    for series in values.values():
        series[random.random(shape) < 0.01] = np.nan
    made_up = [
        Station(f"S{n + 1}", f"Synthetic {n + 1}", 10 + 1.5 * north[n], -32 + 3 * east[n], 2 * n < stations)
        for n in range(stations)
    ]
    return Network(tuple(made_up), np.datetime64("2015-01-01T00"), values)
