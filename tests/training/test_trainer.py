import math
import subprocess
import sys

import pytest
import torch
from torch import nn
from toy_training import TRAIN, VAL, X, Y, stop_after, task, together

from campaign import Diverged, InputError, NodeFault, Run
from campaign_jobs.training import checkpoints
from campaign_jobs.training.params import TrainingParams
from campaign_jobs.training.trainer import Trainer, finish


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return finish(task(Run({}, 1, tmp_path_factory.mktemp("alone"))))


def scripted(folder, val_losses, bad_epochs=(), **params):
    """Fit one weight under given validation losses. Also gives the weight after each epoch."""
    trainer = Trainer(Run({}, 0, folder), TrainingParams(max_epochs=len(val_losses), device="cpu", **params))
    model = trainer.build(lambda: nn.Linear(1, 1, bias=False))
    epochs = []

    def loss(rows):
        if model.training:
            return model.weight.sum() * (math.nan if epochs[-1] in bad_epochs else 1)
        return torch.tensor(val_losses[epochs[-1] - 1], dtype=torch.float64)

    hooks = {"before_epoch": epochs.append, "extras": lambda: {"weight": model.weight}}
    return finish(trainer.fit(model, loss, TRAIN, VAL, **hooks)), model.weight.item()


def test_params_load_without_torch():
    code = "import sys, campaign_jobs.training.params; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("accumulate", [1, 4])
def test_steps_equal_a_plain_torch_loop(tmp_path, accumulate):
    options = {"lr": 0.05, "weight_decay": 0.1, "clip": 0.3, "lr_milestones": [1, 2], "lr_factor": 0.5}
    params = TrainingParams(batch_size=8, max_epochs=3, accumulate=accumulate, device="cpu", **options)
    trainer = Trainer(Run({}, 0, tmp_path), params)
    ours, plain = (trainer.build(lambda: nn.Linear(3, 1)) for _ in range(2))
    fit = finish(
        trainer.fit(ours, lambda r: (ours(X[r]) - Y[r]).square().mean(), TRAIN, TRAIN, shuffle=False)
    )

    optimizer = torch.optim.AdamW(plain.parameters(), lr=0.05, weight_decay=0.1)
    for rate in (0.05, 0.025, 0.0125):
        optimizer.param_groups[0]["lr"] = rate
        for rows in TRAIN.split(8 * accumulate):
            optimizer.zero_grad()
            torch.stack([(plain(X[r]) - Y[r]).square().mean() for r in rows.split(8)]).mean().backward()
            nn.utils.clip_grad_norm_(plain.parameters(), 0.3)
            optimizer.step()
    assert fit.best_epoch == 3
    assert [row["lr"] for row in fit.history] == [0.05, 0.025, 0.0125]
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())
    assert fit.val_loss == pytest.approx((plain(X[TRAIN]) - Y[TRAIN]).square().mean().item(), rel=1e-5)


def test_each_epoch_sees_every_sample_once_in_a_new_order(tmp_path):
    trainer = Trainer(Run({}, 0, tmp_path), TrainingParams(batch_size=8, max_epochs=2, device="cpu"))
    model, seen = trainer.build(lambda: nn.Linear(3, 1)), []

    def loss(rows):
        seen.extend(rows.tolist() if model.training else [])
        return model(X[rows]).mean()

    finish(trainer.fit(model, loss, TRAIN, VAL))
    assert sorted(seen[:44]) == sorted(seen[44:]) == TRAIN.tolist() != seen[:44] != seen[44:]


def test_company_changes_no_bit_and_one_nan_harms_no_other(tmp_path, alone):
    before = torch.get_rng_state()
    other, same, broken = together(
        task(Run({"max_epochs": 1}, 2, tmp_path / "a")),
        task(Run({}, 1, tmp_path / "b")),
        task(Run({}, 3, tmp_path / "c"), spoil=lambda loss, model: loss * math.nan),
    )
    assert same == alone
    assert other[0].history[0] != alone[0].history[0]
    assert isinstance(broken, Diverged)
    assert torch.equal(torch.get_rng_state(), before)


# An epoch has 6 training and 2 validation batches.
@pytest.mark.parametrize("checks", [0, 3, 6, 7, 8, 13, 23])
def test_a_stop_anywhere_changes_no_bit(tmp_path, alone, checks):
    assert finish(task(Run({}, 1, tmp_path, should_stop=stop_after(checks)))) is None
    assert (tmp_path / "checkpoint.pt").exists()
    assert finish(task(Run({}, 1, tmp_path))) == alone
    assert [path.name for path in tmp_path.iterdir()] == ["best.pt"]


def test_a_killed_run_resumes_from_its_timed_checkpoint(tmp_path, alone, monkeypatch):
    running = task(Run({}, 1, tmp_path))
    for _ in range(10):
        next(running)
    assert not list(tmp_path.iterdir())  # nothing is written in the first minute
    monkeypatch.setattr(checkpoints.Checkpoints, "due", True)
    next(running)
    monkeypatch.undo()
    (tmp_path / ".0123.checkpoint.pt").write_text("half")
    assert len(list(task(Run({}, 1, tmp_path)))) == 27 - 10  # 9 turns an epoch
    assert finish(task(Run({}, 1, tmp_path))) == alone
    assert [path.name for path in tmp_path.iterdir()] == ["best.pt"]


def test_a_finished_run_never_trains_again(tmp_path, alone):
    finish(task(Run({}, 1, tmp_path)))
    assert finish(task(Run({}, 1, tmp_path), spoil=lambda loss, model: pytest.fail("trained"))) == alone


def test_the_machines_thread_count_changes_no_bit(tmp_path):
    def wide():
        return nn.Sequential(nn.Linear(3, 20_000), nn.Tanh(), nn.Linear(20_000, 1))

    results = []
    for threads in (3, 1):
        torch.set_num_threads(threads)
        results.append(finish(task(Run({"max_epochs": 1}, 1, tmp_path / str(threads)), wide)))
    assert results[0] == results[1]


@pytest.mark.parametrize("keep", [0, 0.5, 0.99])
def test_a_damaged_checkpoint_costs_only_time(tmp_path, alone, caplog, keep):
    finish(task(Run({}, 1, tmp_path, should_stop=stop_after(9))))
    content = (tmp_path / "checkpoint.pt").read_bytes()
    (tmp_path / "checkpoint.pt").write_bytes(content[: int(keep * len(content))])
    assert finish(task(Run({}, 1, tmp_path))) == alone
    assert "damaged" in caplog.text


def test_files_of_another_training_or_format_are_refused(tmp_path):
    finish(task(Run({}, 1, tmp_path)))
    with pytest.raises(InputError, match=r"other settings \(lr, seed\)"):
        finish(task(Run({"lr": 0.5}, 2, tmp_path)))
    torch.save({"format": 2}, tmp_path / "best.pt")
    with pytest.raises(InputError, match="format 2"):
        finish(task(Run({}, 1, tmp_path)))


def test_patience_and_minimum_gain_keep_the_best_weights(tmp_path):
    fit, weight = scripted(tmp_path, [3, 2, 1.95, 2.5, 1.92, 0, 0], patience=3, min_gain=0.1)
    assert (fit.epochs, fit.best_epoch, fit.val_loss) == (5, 2, 2)
    assert weight == fit.history[1]["weight"] != fit.history[4]["weight"]


def test_only_three_bad_epochs_in_a_row_diverge(tmp_path):
    fit, weight = scripted(tmp_path / "a", [6, 5, 4, 3, 2, 1], bad_epochs={1, 2, 4, 5})
    assert fit.best_epoch == 6
    assert math.isfinite(weight)
    with pytest.raises(Diverged, match="epochs 2 to 4"):
        scripted(tmp_path / "b", [6, 5, math.inf, 3, 2, 1], bad_epochs={2, 4})
    with pytest.raises(Diverged, match="epoch 2"):
        scripted(tmp_path / "c", [3, 2, 1], bad_epochs={2}, diverge_after=1)


def test_a_short_run_that_was_never_finite_diverges(tmp_path):
    with pytest.raises(Diverged):
        scripted(tmp_path, [2, 1], bad_epochs={1, 2})


def test_masked_losses_are_pooled_over_observed_targets(tmp_path):
    trainer = Trainer(Run({}, 0, tmp_path), TrainingParams(batch_size=4, max_epochs=1, device="cpu"))
    model = trainer.build(lambda: nn.Linear(3, 1))
    observed = (torch.arange(60) % 16 < 7)[:, None]  # whole batches have none

    def loss(rows):
        return ((model(X[rows]) - Y[rows]).abs() * observed[rows]).sum(), observed[rows].sum()

    with pytest.raises(InputError, match="Every validation target is missing"):
        finish(trainer.fit(model, loss, TRAIN, VAL[:4]))
    with pytest.raises(InputError, match="no training samples"):
        finish(trainer.fit(model, loss, TRAIN[:0], VAL))
    fit = finish(trainer.fit(model, loss, TRAIN, VAL, shuffle=False))
    assert fit.val_loss == pytest.approx((model(X) - Y).abs()[VAL][observed[VAL]].mean().item())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_card_that_does_not_work_is_an_error_that_names_driver_and_build(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 535.104.05")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    given = Run({}, 0, tmp_path, gpus=1)
    with pytest.raises(NodeFault, match=r"Driver 535\.104\.05 and") as raised:
        Trainer(given, TrainingParams())
    assert f"torch {torch.__version__} " in str(raised.value)
    assert Trainer(given, TrainingParams(device="cpu")).device.type == "cpu"

    (tmp_path / "nvidia-smi").unlink()
    with pytest.raises(InputError, match=r"does not answer nvidia-smi.*Request a GPU"):
        Trainer(Run({}, 0, tmp_path), TrainingParams(device="cuda"))
    assert Trainer(Run({}, 0, tmp_path), TrainingParams()).device.type == "cpu"


def test_the_trials_way_is_no_part_of_a_runs_identity():
    identities = [TrainingParams(cuda_graphs=value).identity() for value in (None, False)]
    assert identities == 2 * [TrainingParams(cuda_graphs=False).model_dump()]
