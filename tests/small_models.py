"""The four station models at narrow widths."""

import numpy as np

from campaign_models import graphs
from campaign_models.agcrn import AGCRN
from campaign_models.clcrn import CLCRN
from campaign_models.mtgode import MTGODE
from campaign_models.stgode import STGODE

NAMES = ["agcrn", "clcrn", "mtgode", "stgode"]


def positions(stations):
    return np.random.default_rng(0).uniform([3, 51], [7, 53], (stations, 2))


def small(name, stations=4, history=3, outputs=1, **options):
    """A model of 3 features and 2 hours out."""
    if name == "agcrn":
        return AGCRN(stations, 3, 2, outputs, width=4, **options)
    if name == "clcrn":
        model = CLCRN(positions(stations), 3, 2, outputs, width=4, **options)
        model.kernel.mlp_out.bias.detach().fill_(1)  # so small a kernel often starts dead
        return model
    if name == "mtgode":
        return MTGODE(stations, 3, 2, outputs, **{"width": 4, "head_width": 16, "time_steps": 2} | options)
    graph = graphs.geographic(positions(stations))
    return STGODE(graph, graph > 0.9, 3, history, 2, outputs, width=4, middle=2, **options)
