"""MaGMA trained without one of its parts."""

import json
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch
import yaml
from synthetic_planet import SMALL, atmosphere, graph_of, network_on, saved

import campaign
from campaign_jobs.planets import summary
from campaign_jobs.planets.task import Part
from campaign_jobs.training.trainer import finish

PARTS = get_args(Part)
MANIFEST = Path(__file__).parents[2] / "manifests/mars-ablations.yaml"


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return graph_of(atmosphere(120), tmp_path_factory.mktemp("graph"))


# Each changes a batch where only the named parts can carry the change to node 0 of slice 2.
CHANGES = [
    (["history"], lambda batch: batch.features[..., :12].add_(1)),
    (["static"], lambda batch: batch.features[..., 12:].add_(1)),
    (["column"], lambda batch: batch.column.add_(1)),
    (["edges", "temporal edges"], lambda batch: batch.features[:2].add_(1)),
    (["edges", "similarity edges"], lambda batch: batch.similar.fill_(0)),
    (["edges"], lambda batch: batch.features[2, 1:].add_(1)),
    # Node 1 is a neighbour of node 0 on the grid, and its similarity edges lead elsewhere.
    (["edges", "spatial edges"], lambda batch: batch.features[2, 1].add_(1)),
]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("part", PARTS)
def test_a_model_is_blind_to_its_missing_part_and_to_no_other(graph, part, training):
    network = network_on(graph, without=part)
    network.model.train(training)

    def forecast(change):
        (batch,) = network.batches(graph.periods[0], torch.arange(3), 0)
        batch.similar[:] = torch.tensor([7, 7, 7, 7, 7, 7, 7, 6])[:, None]
        batch.similar[:, 4] = 0
        change(batch)
        torch.manual_seed(0)
        return network._rows(batch)[2, 0, :21]

    unchanged = forecast(lambda batch: None)
    assert [torch.equal(forecast(change), unchanged) for _, change in CHANGES] == [
        part in carriers for carriers, _ in CHANGES
    ]


def test_an_ablation_removes_what_the_sensitivity_analysis_removes(graph):
    period = graph.periods[1]
    whole = finish(network_on(graph).forecast(period))
    assert tuple(whole.without) == PARTS[1:]
    for part, values in whole.without.items():
        ablated = finish(network_on(graph, without=part).forecast(period))
        np.testing.assert_array_equal(ablated.values, values)
        assert not ablated.without and ablated.logit is not None


def test_the_manifest_holds_every_part_and_trains_without_it(project):
    assert tuple(yaml.safe_load(MANIFEST.read_bytes())["groups"]["ablations"]["grid"]["without"]) == PARTS
    saved(atmosphere(120), project.path / "data/openmars")
    params = SMALL | {"width": 8, "max_epochs": 1, "device": "cpu"}
    options = [
        word for key, value in params.items() for word in ("--set", f"params.{key}={json.dumps(value)}")
    ]
    only = ["--only", "seed=42", "--only", "without=nothing,temporal edges"]
    project("submit", "mars-ablations", "--local", *options, *only)
    folder = project.path / "runs/mars-ablations"
    runs = campaign.load(folder).set_index("without")
    assert runs["val_loss"].nunique() == 2
    untrained = summary.read(folder / "runs" / runs["id"]["nothing"])["scores"]["test"]["without"]
    assert runs["test_r2"]["temporal edges"] != pytest.approx(untrained["temporal edges"]["overall"])
