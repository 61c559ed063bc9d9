import numpy as np
import pytest
import torch
from small_models import NAMES, positions, small
from torchdiffeq import odeint

from campaign_jobs.audit import DEFAULT_VECTORS
from campaign_models import graphs
from campaign_models.agcrn import AGCRN
from campaign_models.clcrn import CLCRN
from campaign_models.dropout import Dropout
from campaign_models.mtgode import MTGODE, REACH
from campaign_models.stgode import STGODE

FULL_SIZE = {
    "agcrn": lambda outputs: AGCRN(32, 6, outputs=outputs),
    "clcrn": lambda outputs: CLCRN(positions(32), 6, outputs=outputs),
    "clcrn, authors' widths": lambda outputs: CLCRN(positions(32), 6, outputs=outputs, embedding=8, powers=1),
    "mtgode": lambda outputs: MTGODE(32, 6, outputs=outputs),
    "stgode": lambda outputs: STGODE(np.eye(32), np.eye(32), 6, outputs=outputs),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(1)


def count(model):
    return sum(weight.numel() for weight in model.parameters())


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("agcrn", {1: 767_600, 4: 776_960, 6: 783_200}),
        ("clcrn", {1: 45_110, 4: 45_785, 6: 46_235}),
        ("clcrn, authors' widths", {1: 22_942, 4: 23_329, 6: 23_587}),
        ("mtgode", {1: 107_136, 4: 125_712, 6: 138_096}),
        ("stgode", {1: 1_365_312, 4: 1_586_640}),
    ],
)
def test_parameter_counts(name, counts):
    assert {outputs: count(FULL_SIZE[name](outputs)) for outputs in counts} == counts


@pytest.mark.parametrize(
    ("name", "weight", "bound"),
    [
        ("agcrn", "node", (6 / 42) ** 0.5),
        ("agcrn", "layers.0.gate.weight", (6 / (12 * 70 * 128)) ** 0.5),
        ("agcrn", "layers.1.cand.bias", (6 / 74) ** 0.5),
        ("agcrn", "head.weight", (6 / (64 * 49)) ** 0.5),
        ("clcrn", "decoder.0.gate.weight", 66**-0.5),
        ("mtgode", "gates.3.weight", 192**-0.5),
        ("stgode", "conv2.bias", 128**-0.5),
        ("stgode", "skip.bias", 6**-0.5),
    ],
)
def test_initial_weights_have_the_authors_bounds(name, weight, bound):
    assert 0.95 * bound < FULL_SIZE[name](1).get_parameter(weight).abs().max() <= bound


@pytest.mark.parametrize(("stations", "history", "batch"), [(4, 1, 1), (5, 3, 2), (40, 12, 2)])
@pytest.mark.parametrize("name", NAMES)
def test_any_network_size_trains(name, stations, history, batch):
    model = small(name, stations, history, outputs=4)
    y = model(torch.randn(batch, history, stations, 3))
    assert y.shape == (batch, 2, stations, 4)
    assert all(g.isfinite().all() for g in torch.autograd.grad(y.square().sum(), list(model.parameters())))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("agcrn", {"layers": 1, "supports": 4, "embedding": 1}),
        ("agcrn", {"layers": 3}),
        ("clcrn", {"layers": 1, "powers": 3, "neighbours": 2, "mlp": (1, 2, 3, 1)}),
        ("clcrn", {"layers": 3, "kernel": "intended", "local_map": "horizon"}),
        ("mtgode", {"time_steps": 1, "space_steps": 1, "neighbours": 1}),
        ("stgode", {"head_width": 1}),
    ],
)
def test_other_depths_train(name, options):
    model = small(name, **options)
    y = model(torch.randn(2, 3, 4, 3))
    assert y.shape == (2, 2, 4, 1)
    assert all(g.isfinite().all() for g in torch.autograd.grad(y.sum(), list(model.parameters())))


@pytest.mark.parametrize("name", NAMES)
def test_a_forecast_is_repeatable_and_ignores_the_rest_of_its_batch(name):
    model, x = small(name).eval(), torch.randn(19, 3, 4, 3)
    y = model(x)
    assert torch.equal(y, model(x))
    assert not torch.equal(y[0], y[-1])
    torch.testing.assert_close(y, torch.cat([model(sample) for sample in x.split(1)]))


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropout, ones = Dropout(0.2), torch.ones(100_000)
    assert dropout(ones).unique().tolist() == [0, 1.25]
    assert dropout(ones).mean() == pytest.approx(1, abs=0.01)
    assert torch.equal(dropout.eval()(ones), ones)


def test_mtgode_defect_the_graph_learner_trains():
    model = small("mtgode", stations=8)
    before = model.dense_graph().detach()
    model(torch.randn(2, 3, 8, 3)).abs().mean().backward()
    learner = [model.emb1, model.emb2, *model.lin1.parameters(), *model.lin2.parameters()]
    assert [bool(weight.grad.any()) for weight in learner] == 6 * [True]
    torch.optim.Adam(model.parameters()).step()
    assert not torch.equal(model.dense_graph(), before)


def test_mtgode_defect_embeddings_are_not_tied_to_the_width():
    assert MTGODE(32, 6, width=32).emb1.shape == MTGODE(32, 6).emb1.shape == (32, 40)
    assert count(MTGODE(32, 6, embedding=64)) == 113_712 != count(MTGODE(32, 6))


@pytest.mark.parametrize(
    ("solver", "factor", "error"),
    [("euler", 0.31640625, 0), ("rk4", np.exp(-1), 1e-4), ("dopri5", np.exp(-1), 1e-4)],
)
def test_mtgode_defect_the_spatial_field_is_not_halved(solver, factor, error):
    start = torch.tensor([1.0, -1.0]).double()
    steps = MTGODE(2, 6, solver=solver).propagators(torch.tensor([[0.0, 1.0], [1.0, 0.0]]).double())
    torch.testing.assert_close(steps[:, -1] @ start, factor * start.expand(2, -1), rtol=0, atol=error + 1e-15)


def test_mtgode_spatial_steps_equal_torchdiffeqs_euler():
    graph, signal = torch.rand(5, 5).double(), torch.randn(5, 3).double()
    for steps, edges in zip(MTGODE(5, 6).propagators(graph), (graph, graph.T), strict=True):
        looped = edges + torch.eye(5)
        operator = looped / torch.outer(looped.sum(1), looped.sum(1)).sqrt() - torch.eye(5)
        states = odeint(
            lambda t, v, a=operator: a @ v, signal, torch.linspace(0, 1, 5).double(), method="euler"
        )
        torch.testing.assert_close(steps @ signal, states[1:], rtol=0, atol=1e-12)


def test_mtgode_temporal_steps_equal_torchdiffeqs_euler():
    model, x = small("mtgode", time_steps=4).double().eval(), torch.randn(2, 12, 4, 3).double()

    def field(time, z):
        first = REACH * round(float(time) / model.time_step)
        live = model.field(z[:, :, first:], model.convolution(), model.read_out())
        return torch.nn.functional.pad(live, (0, 0, first + REACH, 0))

    start = model.lift(torch.cat([x.new_zeros(2, 13, 4, 3), x], dim=1)).permute(2, 3, 1, 0)
    end = odeint(field, start, torch.linspace(0, 1, 5).double(), method="euler")[-1]
    torch.testing.assert_close(model.encode(x), end[:, :, -1].permute(2, 1, 0), rtol=0, atol=1e-12)


def test_mtgode_refuses_what_it_cannot_see():
    with pytest.raises(ValueError, match="sees 13 hours, not 14"):
        small("mtgode")(torch.randn(1, 14, 4, 3))
    with pytest.raises(ValueError, match="multiple of 4"):
        small("mtgode", width=6)


def test_stgode_step_equals_torchdiffeqs_euler():
    model = small("stgode").double()
    stage, z = model.stage1, torch.rand(6, 4, 3, 2, 4).double()
    field = stage.field(model.graphs, z)
    end = odeint(lambda t, state: field(state), z, torch.tensor([0, 12.0]).double(), method="euler")[-1]
    expected = stage.norm(end.relu().view(1, 24, -1)).view_as(z)
    torch.testing.assert_close(stage(model.graphs, z), expected, rtol=0, atol=1e-12)


def test_stgode_finer_solvers_agree_with_each_other_and_train():
    x, outputs = torch.randn(2, 3, 4, 3), {}
    for solver in ("euler", "rk4", "dopri5"):
        torch.manual_seed(0)
        model = small("stgode", solver=solver).eval()
        outputs[solver] = model(x)
        outputs[solver].sum().backward()
        assert model.stage1.a.grad.isfinite().all() and model.stage1.a.grad.any()
    torch.testing.assert_close(outputs["rk4"], outputs["dopri5"], rtol=1e-3, atol=1e-3)
    assert not torch.allclose(outputs["euler"], outputs["dopri5"], atol=1e-2)


@pytest.mark.parametrize("true_gradient", [True, False])
def test_only_stgodes_true_gradient_matches_finite_differences(true_gradient):
    model = small("stgode", dropout=0, true_gradient=true_gradient).double()
    x = torch.randn(2, 3, 4, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(model, x, fast_mode=True, raise_exception=False) == true_gradient


@pytest.mark.parametrize("batch_statistics", [True, False])
def test_clcrn_evaluates_with_the_training_kernel_only_if_asked(batch_statistics):
    model, x = small("clcrn", batch_statistics=batch_statistics), torch.randn(2, 3, 4, 3)
    evaluated = model.eval()(x)
    assert model.live_entries() > 0
    assert not model.kernel.norms["1"].mean.any()  # neither call moved the stored statistics
    assert torch.equal(evaluated, model.train()(x)) == batch_statistics


def test_clcrn_counts_a_dead_kernel():
    model = small("clcrn", stations=6, neighbours=3)
    torch.nn.init.constant_(model.kernel.mlp_out.bias, 10)
    assert model.live_entries() == 18
    torch.nn.init.constant_(model.kernel.mlp_out.bias, -10)
    assert model.live_entries() == 0
    assert torch.equal(*model(torch.randn(2, 3, 6, 3)))


@pytest.mark.parametrize("local_map", ["plain", "horizon"])
def test_stations_at_one_place_come_first_in_their_own_lists(local_map):
    lonlat = [[5, 52], [5, 52], [5, 52], [6, 53]]
    geometry = graphs.local_geometry(lonlat, 25, local_map)
    assert geometry.neighbours.tolist() == [[0, 1, 2, 3], [1, 0, 2, 3], [2, 0, 1, 3], [3, 0, 1, 2]]
    assert CLCRN(lonlat, 3, 2, local_map=local_map)(torch.randn(1, 3, 4, 3)).isfinite().all()


def test_offsets_wrap_at_the_date_line():
    offsets = graphs.local_geometry([[179, 0], [-179, 0]], 2).features[:, 1, 2]
    np.testing.assert_allclose(np.degrees(offsets), [2, -2])


def test_stgodes_graphs_match_the_reference():
    vectors = np.load(DEFAULT_VECTORS / "stgode.npz")
    lonlat, profiles = vectors["latlon"][:, ::-1], vectors["profiles"]
    geographic = graphs.geographic(lonlat, vectors["cfg.sigma_km"], vectors["cfg.cutoff_km"])
    for key, ours in {
        "dist_km": graphs.distance_km(lonlat),
        "dtw": graphs.dtw(profiles),
        "adj_geo_raw": geographic,
        "adj_sem_raw": graphs.semantic(profiles, vectors["cfg.eps_dtw"]),
        "adj_geo": graphs.normalised(geographic),
    }.items():
        np.testing.assert_allclose(ours, vectors[key], rtol=0, atol=1e-7, err_msg=key)
    np.testing.assert_allclose(graphs.dtw(np.stack([profiles, 3 * profiles], axis=-1)), 2 * vectors["dtw"])


@pytest.mark.parametrize("lonlat", [[[5, 52, 0]], [[5, np.nan]], [[52, 105]]])
def test_bad_positions_are_refused(lonlat):
    with pytest.raises(ValueError, match="Station positions"):
        graphs.geographic(lonlat)
