import gc
import math
import weakref

import pytest
import torch
from small_models import NAMES, small
from torch.fx.experimental.proxy_tensor import make_fx
from toy_training import network, stop_after, task, together

from campaign import Diverged, Run
from campaign_jobs.training import accelerate
from campaign_jobs.training.adam import Adam
from campaign_jobs.training.device import Lane
from campaign_jobs.training.params import TrainingParams
from campaign_jobs.training.trainer import Trainer, finish

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DATA = torch.randn(14, 5, 4, 3, generator=torch.Generator().manual_seed(0))
TUNED = {"cuda_graphs": True, "fused_adam": True, "precision": "tf32", "compile": True}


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


def trace(work):
    """What a CUDA graph does, on a CPU: replay fixed operations on fixed tensors, with no Python between.

    Like a capture, it fails if the host reads a value.
    """
    operations = make_fx(work)()
    with torch.no_grad():
        output = torch.empty_like(operations())
    return torch.no_grad()(lambda: output.copy_(operations())), output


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
    assert len(captures) == 4  # two sizes of training batch, validation, prediction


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


def test_the_unfused_optimiser_of_a_gpu_takes_the_same_steps():
    weights = []
    for fused in (True, False):
        torch.manual_seed(0)
        model = torch.nn.Linear(3, 2)
        adam = Adam(model, TrainingParams(lr=0.1, weight_decay=0.1), torch.device("cpu"))
        adam.fused = fused
        for _ in range(3):
            loss = model(DATA).square().mean()
            adam.backward(loss, add=False)
            adam.step(loss)
        weights.append(model.weight)
    torch.testing.assert_close(*weights)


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
    "options", [{}, {"cuda_graphs": True}, TUNED, TUNED | {"precision": "bf16"}], ids=str
)
@pytest.mark.parametrize("name", NAMES)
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
@pytest.mark.parametrize("fused", [False, True])
def test_on_a_gpu_graphs_follow_the_eager_run_and_its_schedule(tmp_path, fused):
    graphs = {"device": "cuda", "cuda_graphs": True, "fused_adam": fused}
    eager = finish(task(Run({"device": "cuda"}, 1, tmp_path / "eager")))
    replayed = finish(task(Run(graphs, 1, tmp_path / "graphs")))
    for ours, expected in zip(replayed[0].history, eager[0].history, strict=True):
        assert ours == pytest.approx(expected, rel=0.02)
