import gc
import itertools
import math
import sys
import weakref

import pytest
import torch
from small_models import NAMES, small
from toy_training import network, stop_after, task, together, trace

from campaign import Diverged, Run
from campaign_jobs.training import accelerate
from campaign_jobs.training.adam import Adam
from campaign_jobs.training.device import Lane
from campaign_jobs.training.params import TrainingParams
from campaign_jobs.training.trainer import Trainer, finish
from campaign_models.recurrent import Recurrent

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DATA = torch.randn(14, 5, 4, 3, generator=torch.Generator().manual_seed(0))
TUNED = {"cuda_graphs": True, "fused_adam": True, "precision": "tf32"}


def stations(run, name, gain=1.0):
    """Train a small station model, with a short last batch. Gives its history and a forecast."""
    defaults = {"batch_size": 4, "max_epochs": 2, "clip": 5, "device": "cpu"}
    trainer = Trainer(run, TrainingParams(**defaults | run.params))
    model, data = trainer.build(lambda: small(name)), DATA.to(trainer.device)

    def loss(rows):
        target = data[rows, 3:, :, :1]
        return gain * ((model(data[rows, :3]) - target).abs() * (target > -1)).sum(), (target > -1).sum()

    fit = yield from trainer.fit(model, loss, torch.arange(10), torch.arange(10, 14))
    if fit is None:
        return None
    return fit.history, trainer.predict(model, lambda rows: model(data[rows, :3]), torch.arange(8)).tolist()


@pytest.mark.parametrize("name", NAMES)
def test_whole_steps_can_be_captured_and_replayed_with_the_same_bits(tmp_path, monkeypatch, name):
    eager = finish(stations(Run({}, 1, tmp_path / "eager"), name))
    captures = []

    def prepare(lane, function, changes=()):
        return accelerate.replayed(
            function, changes, lane.generators, lambda w: captures.append(w) or trace(w)
        )

    monkeypatch.setattr(Lane, "prepare", prepare)
    assert finish(stations(Run({}, 1, tmp_path / "replayed"), name)) == eager
    assert len(captures) == 3  # two sizes of training batch, and validation


def test_the_host_reads_nothing_inside_an_epoch(tmp_path):
    running = task(Run({}, 1, tmp_path))
    next(running)
    with pytest.MonkeyPatch.context() as patch:
        for method in ("item", "tolist", "cpu", "numpy", "__bool__", "__float__", "__int__"):
            patch.setattr(torch.Tensor, method, lambda *_, name=method: pytest.fail(f"called {name}"))
        for _ in range(7):  # the rest of the epoch's 6 training and 2 validation batches
            next(running)
    assert finish(running)[0].epochs == 3


def test_a_finished_seed_frees_its_memory_at_once(tmp_path):
    models = []

    def make():
        model = network()
        models.append(weakref.ref(model))
        return model

    gc.disable()
    try:
        finish(task(Run({}, 1, tmp_path), make))
        assert models[0]() is None
    finally:
        gc.enable()


def test_the_optimiser_of_a_card_takes_a_cpus_steps(monkeypatch):
    monkeypatch.setattr(
        sys.modules["torch.optim.adam"], "_get_capturable_supported_devices", lambda **_: ["cpu"]
    )
    weights = []
    for captured in (False, True):
        torch.manual_seed(0)
        model = torch.nn.Linear(3, 2)
        adam = Adam(model, TrainingParams(lr=0.1, weight_decay=0.1, lr_milestones=[2]), torch.device("cpu"))
        if captured:
            adam.fused, adam.captured, adam.rate = False, True, torch.tensor(0.0)
        for epoch in (1, 2, 3):
            adam.schedule(epoch)
            loss = model(DATA).square().mean()
            adam.backward(loss, add=False)
            adam.step(loss)
        weights.append(model.weight)
    torch.testing.assert_close(*weights)


def test_recurrent_layers_stay_in_float32_under_mixed_precision():
    model = Recurrent("gru", 3, layers=2).eval()
    plain, seen = model.layers(DATA[:, 0].bfloat16().float())[0], []
    accelerate.keep_rnns_in_float32(model, torch.device("cpu"))
    model.layers.register_forward_hook(lambda rnn, inputs, outputs: seen.append(outputs[0]))
    with torch.autocast("cpu", torch.bfloat16):
        with pytest.raises(RuntimeError):
            model(DATA[:, 0, :, :2])
        assert model(DATA[:, 0].bfloat16()).dtype == torch.bfloat16
    assert torch.equal(*seen, plain)


def test_a_cpu_ignores_the_gpu_options(tmp_path):
    options = {"cuda_graphs": True, "fused_adam": True, "precision": "bf16"}
    assert finish(task(Run(options, 1, tmp_path / "a"))) == finish(task(Run({}, 1, tmp_path / "b")))


@pytest.mark.parametrize("name", NAMES)
def test_models_train_under_mixed_precision(name):
    torch.manual_seed(1)
    model = small(name).eval()
    with torch.autocast("cpu", torch.bfloat16):
        y = model(DATA[:, :3])
    y.sum().backward()
    torch.testing.assert_close(y.float(), model(DATA[:, :3]), atol=0.05, rtol=0.05)
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_compile_takes_the_cells_or_else_the_whole_model(tmp_path, monkeypatch):
    compiled = []
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "restored after the test")
    monkeypatch.setattr(accelerate, "_compiler_fault", lambda device: "")
    monkeypatch.setattr(
        torch.nn.Module, "compile", lambda module, **_: compiled.append(type(module).__name__)
    )
    for name in ("agcrn", "clcrn", "stgode"):
        accelerate.compile_model(small(name), torch.device("cpu"), tmp_path)
    assert compiled == 6 * ["Cell"] + ["STGODE"]


def test_a_node_with_no_compiler_says_so_and_runs_eagerly(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "elsewhere"))
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", (str(tmp_path / "no-compiler"),))
    monkeypatch.setattr(accelerate, "_compiler_fault", accelerate._compiler_fault.__wrapped__)
    result = finish(task(Run({"compile": True}, 1, tmp_path / "a", cache=tmp_path / "cache")))
    assert result == finish(task(Run({}, 1, tmp_path / "b")))
    assert "runs eagerly" in caplog.text
    assert "C++ compiler" in caplog.text
    assert (tmp_path / "cache" / "compiled").is_dir()


@gpu
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *itertools.product(NAMES, [{}, {"cuda_graphs": True}, TUNED, TUNED | {"precision": "bf16"}]),
        ("agcrn", TUNED | {"compile": True}),  # of one model only, since it takes a minute
    ],
    ids=str,
)
def test_on_a_gpu_a_seed_is_the_same_alone_in_company_and_resumed(tmp_path, name, options):
    def run(seed, folder, **more):
        return Run(options | {"device": "cuda"}, seed, tmp_path / folder, cache=tmp_path, **more)

    alone = finish(stations(run(1, "alone"), name))
    other, same, broken = together(
        stations(run(2, "other"), name),
        stations(run(1, "same"), name),
        stations(run(3, "nan"), name, math.nan),
    )
    assert other != same == alone
    assert isinstance(broken, Diverged)
    assert finish(stations(run(1, "resumed", should_stop=stop_after(5)), name)) is None
    assert finish(stations(run(1, "resumed"), name)) == alone


@gpu
@pytest.mark.parametrize("name", NAMES)
def test_on_a_gpu_graphs_give_the_eager_bits_through_a_schedule(tmp_path, name):
    params = {"device": "cuda", "lr_milestones": [1]}
    eager = finish(stations(Run(params, 1, tmp_path / "eager"), name))
    assert finish(stations(Run(params, 1, tmp_path / "graphs", way={"graphs": True}), name)) == eager


@gpu
def test_on_a_gpu_attention_repeats(tmp_path):
    trainer = Trainer(Run({}, 1, tmp_path), TrainingParams(device="cuda"))
    attention = trainer.build(lambda: torch.nn.MultiheadAttention(64, 2))
    x = torch.randn(2048, 1, 64, device="cuda", requires_grad=True)
    first, second = (
        torch.autograd.grad(attention(x, x, x, need_weights=False)[0].square().sum(), x)[0] for _ in range(2)
    )
    assert torch.equal(first, second)
