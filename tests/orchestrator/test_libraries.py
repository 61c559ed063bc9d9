"""Real Hydra, Lightning and torchrun scripts, with two runs at once in one worker."""

import pytest
from driving import SITE

# Each run waits here for the other, so that both are surely under way at once.
MEET = """
import json, os, pathlib, time
def meet():
    place = pathlib.Path(os.environ["EXECUTIONS"]).with_name("met")
    place.mkdir(exist_ok=True)
    (place / os.environ["CAMPAIGN_RUN_ID"]).write_text("")
    while len(os.listdir(place)) < 2:
        time.sleep(0.05)
def report(**numbers):
    pathlib.Path(os.environ["CAMPAIGN_RUN_DIR"], "metrics.json").write_text(json.dumps(numbers))
"""
SHORT = SITE.replace("01:00:00", "1")


def sweep(user, command, **group):
    user.write("common.py", MEET)
    user.manifest(command, "1", {"grid": {"lr": [0.001, 0.1]}, **group}, resources={"per_gpu": 2}, retries=0)
    user.submit("--workers", 1, "--wait")
    assert len(user.results().workers) == 1
    return [run.metrics["loss"] for run in user.results().current()]


def test_hydra_runs_in_the_same_second_keep_their_own_outputs(user):
    user.write(
        "conf/config.yaml", "lr: 1\nhydra: {job: {chdir: true}, run: {dir: 'outputs/today/${now:%Y}'}}"
    )
    user.write("outputs/today/earlier/model.pt", "mine")
    user.write("train.py", """
        import hydra, pathlib
        from common import meet, report
        @hydra.main(version_base=None, config_path="conf", config_name="config")
        def main(config):
            pathlib.Path("model.pt").write_text(str(config.lr))
            meet()
            report(loss=float(pathlib.Path("model.pt").read_text()))
        main()
    """)  # fmt: skip
    assert sweep(user, ["python", "train.py", "lr={lr}"]) == [0.001, 0.1]
    assert sorted(path.read_text() for path in user.state.glob("work/**/model.pt")) == ["0.001", "0.1"]
    assert [path.name for path in (user.path / "outputs/today").iterdir()] == ["earlier"]


@pytest.mark.long
def test_lightning_runs_neither_resume_each_other_nor_take_the_headers_tasks(user):
    user.write("site.sbatch", SITE + "#SBATCH --ntasks-per-node=3\nexport MASTER_ADDR=127.0.0.1\n")
    user.write("lightning_logs/version_0/hparams.yaml", "{}")
    user.write("train.py", """
        import sys, torch, pytorch_lightning as pl
        from common import meet, report
        class Shrink(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.w = torch.nn.Parameter(torch.ones(1))
            def training_step(self, batch, index):
                meet()
                return (self.w**2).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), float(sys.argv[1]))
        model, keep = Shrink(), pl.callbacks.ModelCheckpoint(save_last=True)
        trainer = pl.Trainer(max_epochs=2, accelerator="cpu", devices=2, strategy="ddp", callbacks=[keep])
        trainer.fit(model, torch.utils.data.DataLoader(torch.zeros(4, 1)), ckpt_path="last")
        if trainer.is_global_zero:
            report(loss=model.w.item())
    """)  # fmt: skip
    # Two processes take two steps an epoch, each of which shrinks the weight by 2 lr.
    assert sweep(user, ["python", "train.py", "{lr}"]) == pytest.approx([0.998**4, 0.8**4], rel=1e-5)
    assert len(list(user.state.glob("work/**/version_1/checkpoints/last.ckpt"))) == 2


@pytest.mark.long
def test_torchrun_runs_on_one_node_get_a_port_each(user):
    user.write("train.py", """
        import sys, torch, torch.distributed as dist
        from common import meet, report
        dist.init_process_group("gloo")
        meet()
        total = torch.tensor(float(sys.argv[1]), dtype=torch.float64)
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            report(loss=total.item())
        dist.destroy_process_group()
    """)  # fmt: skip
    assert sweep(user, ["torchrun", "--nproc-per-node", "2", "train.py", "{lr}"]) == [0.002, 0.2]


LOADER = """
    import os, pathlib, signal, sys, time, torch
    from common import report
    def deaf(_):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if __name__ == "__main__":
        saved, stop = pathlib.Path("step"), []
        signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
        if saved.exists():
            sys.exit(report(loss=1))
        options = {"multiprocessing_context": sys.argv[1], "worker_init_fn": deaf if sys.argv[2:] else None}
        for step, _ in enumerate(torch.utils.data.DataLoader(range(9999), num_workers=1, **options)):
            open(os.environ["EXECUTIONS"], "w").write('["start", "", 0, 0]')
            time.sleep(0.2)
            if stop:
                time.sleep(1)
                saved.write_text(str(step))
                sys.exit()
"""


@pytest.mark.parametrize("arguments", ["spawn", "fork deaf"], ids=["our warning", "Slurm's signal"])
def test_a_data_loader_lives_while_its_run_saves(user, arguments):
    user.write("common.py", MEET)
    user.write("train.py", LOADER)
    user.manifest(["bash", "-c", f"trap true EXIT; python train.py {arguments}"], "1", retries=0)
    user.submit()
    user.started(1)
    [worker] = user.results().workers.values()
    if "deaf" in arguments:
        user.cluster("scontrol", "requeue", worker.job)
        user.cluster("scontrol", "update", f"JobId={worker.job}", "StartTime=now", check=False)
    else:
        user.cluster("kill", "-USR1", str(worker.pid))
    user.cluster.drain()
    assert user.outcomes() == [("succeeded", 2, "preempted")]


@pytest.mark.long
def test_a_script_that_never_loads_its_checkpoint_is_stopped(user):
    user.write("site.sbatch", SHORT + "#CAMPAIGN --warning=52\n")
    user.write("train.sh", """
        [ $1 = never ] || epoch=$(cat checkpoint)
        [ "$epoch" != 4 ] || exit 0
        echo $((epoch + 1)) > checkpoint
        date +%N > weights
        sleep 600
    """)  # fmt: skip
    user.manifest(
        ["bash", "train.sh", "{loads}"], "1", {"grid": {"loads": ["never", "does"]}, "metric": None}
    )
    assert "timeout after 3 attempts: it never loads" in user.submit("--wait", code=1)
    assert user.outcomes() == [("failed", 3, "timeout"), ("succeeded", 5, "timeout")]
