"""Building the model that a run names: one of the study's four, or the user's own class."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from campaign import InputError
from campaign_jobs.stations.inputs import positions
from campaign_jobs.stations.network import Floats, Station
from campaign_jobs.stations.task import SIZES, StationParams
from campaign_models import graphs
from campaign_models.agcrn import AGCRN
from campaign_models.clcrn import CLCRN
from campaign_models.mtgode import MTGODE
from campaign_models.stgode import STGODE

PROBE_BATCH = 2


def build(
    params: StationParams,
    stations: Sequence[Station],
    features: int,
    outputs: int,
    profiles: Callable[[], Floats] | None = None,
) -> nn.Module:
    """A model with `outputs` channels, or more if `params.channels` says so.

    `profiles` gives the daily cycles for STGODE's semantic graph. Saved weights bring their own graphs.
    """
    count, lonlat = len(stations), positions(stations)
    options: dict[str, Any] = {"horizon": params.horizon, "outputs": max(outputs, params.channels or 0)}
    options |= params.options
    if params.model == "agcrn":
        return AGCRN(count, features, **options)
    if params.model == "mtgode":
        return MTGODE(count, features, **options)
    if params.model == "clcrn":
        corrected = params.variant == "corrected"
        return CLCRN(lonlat, features, scaled=corrected, positive=corrected, **options)
    if params.model == "stgode":
        geographic = graphs.geographic(lonlat, options.pop("sigma_km"), options.pop("cutoff_km"))
        cycles = np.nan_to_num(profiles()) if profiles else np.zeros((count, 1))
        semantic = graphs.semantic(cycles, options.pop("epsilon"))
        return STGODE(geographic, semantic, features, history=params.history, **options)
    return _users(
        params.model, {"stations": count, "features": features, "history": params.history} | options
    )


def _users(name: str, keywords: dict[str, Any]) -> nn.Module:
    """Build a user's model and try it once, so that a mistake in its interface is named before training."""
    try:
        kind = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"The model {name} cannot be imported: {error}") from error
    try:
        inspect.signature(kind).bind(**keywords)
    except TypeError as error:
        raise InputError(
            f"{name} cannot be built: {error}. It is called with the keywords {', '.join(SIZES)}, "
            "and those in model_options."
        ) from None
    model = kind(**keywords)
    if not isinstance(model, nn.Module):
        raise InputError(f"{name} gives a {type(model).__name__}, and a model must be a torch.nn.Module.")
    stations, features, history, horizon, outputs = (keywords[size] for size in SIZES)
    given, wanted = [PROBE_BATCH, history, stations, features], [PROBE_BATCH, horizon, stations, outputs]
    with torch.no_grad():  # this also gives lazy layers their weights
        y = model.eval()(torch.zeros(given))
    if (found := list(y.shape) if isinstance(y, torch.Tensor) else f"a {type(y).__name__}") != wanted:
        raise InputError(
            f"{name} maps {given} to {found}. It must give one tensor {wanted}: "
            "[batch, horizon, stations, outputs]."
        )
    return model.train()


def edges(model: nn.Module) -> dict[str, int]:
    """The edges between different stations in each fixed graph. STGODE's are pairs; CLCRN's are directed."""

    def count(graph: torch.Tensor) -> int:
        return int(graph.count_nonzero() - graph.diagonal().count_nonzero())

    if isinstance(model, STGODE):
        return {"geographic": count(model.graphs[0]) // 2, "semantic": count(model.graphs[-1]) // 2}
    return {"neighbours": count(model.kernel.edges)} if isinstance(model, CLCRN) else {}
