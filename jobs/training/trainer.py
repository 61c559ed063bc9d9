"""The training loop. A seed gives the same bits alone, beside other seeds, and stopped and resumed.

trainer = Trainer(run, params)
model = trainer.build(lambda: Network())
fit = yield from trainer.fit(model, lambda rows: mse(model(x[rows]), y[rows]), train_rows, val_rows)
if fit is None:
    return {}  # asked to stop; the checkpoint is written
forecast = trainer.predict(model, lambda rows: model(x[rows]), test_rows)
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, SupportsFloat, TypeVar

import torch
from torch import Tensor, nn

from campaign import Diverged, InputError, Run
from campaign_jobs.training import accelerate
from campaign_jobs.training.adam import Adam
from campaign_jobs.training.checkpoints import Checkpoints
from campaign_jobs.training.device import Batched, choose
from campaign_jobs.training.params import TrainingParams

# Takes a batch's sample numbers. Gives the mean loss, or for masked targets (sum, number of terms).
Loss = Callable[[Tensor], Tensor | tuple[Tensor, Tensor]]
Model = TypeVar("Model", bound=nn.Module)
Result = TypeVar("Result")


@dataclass
class Fit:
    """How a training went. `history` has a row an epoch: epoch, train_loss, val_loss, lr and any extras."""

    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    val_loss: float = math.inf  # of the best epoch

    @property
    def epochs(self) -> int:
        return len(self.history)


@dataclass(eq=False)
class Ready(BaseException):
    """In a trial, `fit` raises this instead of training, and the trial calls `epoch` itself."""

    training: Training
    epoch: Callable[[], Generator[None, None, bool]]
    shuffled: bool


def finish(task: Generator[None, None, Result]) -> Result:
    """Run a task, or `Trainer.fit`, to its end with no other run taking turns."""
    while True:
        try:
            next(task)
        except StopIteration as end:
            result: Result = end.value
            return result


class Trainer:
    """Trains one model for one run. The study keeps its data on `device` and gathers each batch by index."""

    def __init__(self, run: Run, params: TrainingParams) -> None:
        self.run = run
        self.params = params
        self.device = choose(params, run.gpus)
        self.way = run.way or {}
        graphs = self.way.get("graphs", False) if params.cuda_graphs is None else params.cuda_graphs
        self.lane = accelerate.lane(self.device, run.seed, graphs)
        self.mixed = params.precision == "bf16" and self.device.type == "cuda"
        self.eval_batch_size = params.eval_batch_size or params.batch_size

    def build(self, make: Callable[[], Model]) -> Model:
        """Call `make` with the run's own random numbers, and move its model to the device."""
        with self.lane.turn("build"):
            model = make().to(self.device)
            if self.mixed:
                accelerate.keep_rnns_in_float32(model, self.device)
            if self.params.compile:
                accelerate.compile_model(model, self.device, self.run.cache)
        self.lane.join()
        return model

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed)

    def fit(
        self,
        model: nn.Module,
        loss: Loss,
        train: Tensor,
        val: Tensor,
        *,
        shuffle: bool = True,
        from_disk: bool = False,
        before_epoch: Callable[[int], object] = lambda epoch: None,
        extras: Callable[[], Mapping[str, SupportsFloat]] = dict,
    ) -> Generator[None, None, Fit | None]:
        """Train, yielding after every batch, and leave the best weights in `model`, in evaluation mode.

        `train` and `val` list sample numbers; `loss` gets a batch of them on the device, and can tell the two
        apart by `model.training`. `before_epoch` is called again if a run resumes inside that epoch. `extras`
        adds to the epoch's log. Returns None if the run was asked to stop.

        A `loss` that reads its batch `from_disk` gets the sample numbers on the host, and is never captured.
        """
        for name, samples in (("training", train), ("validation", val)):
            if not len(samples):
                raise InputError(f"There are no {name} samples. The data is too short for these settings.")
        # The way is left out, so that a run can resume on a card where another is fastest.
        setup = self.params.model_dump(
            mode="json", include=set(TrainingParams.model_fields) - {"cuda_graphs"}
        )
        setup |= {"seed": self.run.seed, "samples": [len(train), len(val)]}
        files = Checkpoints(self.run.dir, setup)
        if (done := files.read(files.best)) is None:
            if not from_disk:
                train, val = train.to(self.device), val.to(self.device)
            training = Training(self, files, model, loss, train, val)
            # Not kept in `training`: a reference cycle would hold the card's memory after the run ends.
            step: Batched = training.step
            validate: Batched = training.validate
            if not from_disk:
                step, validate = self.lane.prepare(step, training.changes), self.lane.prepare(validate)
            epoch = functools.partial(training.epoch, step, validate, shuffle, before_epoch, extras)
            self.lane.join()
            if self.way.get("rehearsal"):
                raise Ready(training, epoch, shuffle)
            while not training.over:
                if not (yield from epoch()):
                    training.save()
                    return None
            self.lane.join()
            done = {"weights": training.best, "fit": asdict(training.fit)}
            files.write(files.best, done)
        files.discard_latest()  # only now, so that a death at any moment leaves one of the two
        model.load_state_dict(done["weights"])
        model.eval()
        return Fit(**done["fit"])

    def predict(
        self, model: nn.Module, forward: Batched, samples: Tensor, *, from_disk: bool = False
    ) -> Tensor:
        """Join what `forward` gives for each batch of `samples`, in evaluation mode, on the device.

        It always runs eagerly, since no trial has seen `forward`.
        """
        model.eval()
        batches = torch.split(samples if from_disk else samples.to(self.device), self.eval_batch_size)
        self.lane.join()
        outputs = []
        for number, batch in enumerate(batches):
            with self.lane.turn("predict", number), torch.no_grad(), self.autocast():
                output = forward(batch)
                outputs.append(output.float() if output.dtype == torch.bfloat16 else output)
        self.lane.join()
        return torch.cat(outputs)


def _on_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}


class Training:
    """Everything that changes during a fit. It can be saved between any two steps."""

    def __init__(
        self, trainer: Trainer, files: Checkpoints, model: nn.Module, loss: Loss, train: Tensor, val: Tensor
    ) -> None:
        self.trainer, self.params, self.lane = trainer, trainer.params, trainer.lane
        self.files, self.model, self.loss, self.train, self.val = files, model, loss, train, val
        self.adam = Adam(model, self.params, trainer.device)
        self.fit = Fit()
        self.best: dict[str, Tensor] = {}
        self.steps = 0  # done in this epoch
        self.bad_epochs = 0  # in a row
        # This epoch's sum of losses, number of terms, and non-finite steps. They stay on the device.
        self.sums = torch.zeros(3, dtype=torch.float64, device=trainer.device)
        self.tensors = {"moments": self.adam.moments, "counts": self.adam.counts, "sums": self.sums}
        if saved := files.read(files.latest):
            model.load_state_dict(saved["weights"])
            for name, tensor in self.tensors.items():
                tensor.copy_(saved[name])
            self.fit, self.best = Fit(**saved["fit"]), saved["best"]
            self.steps, self.bad_epochs = saved["steps"], saved["bad_epochs"]
        self.changes = [*self.adam.weights, *model.buffers(), self.adam.moments, self.adam.counts]

    @property
    def over(self) -> bool:
        epochs, best = self.fit.epochs, self.fit.best_epoch
        return epochs >= self.params.max_epochs or (best > 0 and epochs - best >= self.params.patience)

    def save(self) -> None:
        self.lane.join()
        content: dict[str, Any] = {"weights": _on_cpu(self.model.state_dict()), **_on_cpu(self.tensors)}
        content |= {"best": self.best, "fit": asdict(self.fit)}
        self.files.write(self.files.latest, content | {"steps": self.steps, "bad_epochs": self.bad_epochs})

    def _measure(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """A batch's mean loss, and its sum and number of terms."""
        with self.trainer.autocast():
            value = self.loss(batch)
        if isinstance(value, Tensor):
            mean, terms = value, value.new_full((), len(batch), dtype=torch.float64)
        else:
            mean, terms = value[0] / value[1].clamp(min=1), value[1].double()
        return mean, torch.stack([mean.detach() * terms, terms])

    def step(self, samples: Tensor) -> Tensor:
        """One update. Returns what it adds to `sums`."""
        batches = torch.split(samples, self.params.batch_size)
        sums = self.sums.new_zeros(2)
        for number, batch in enumerate(batches):
            mean, batch_sums = self._measure(batch)
            self.adam.backward(mean / len(batches), add=number > 0)
            sums += batch_sums
        finite = self.adam.step(sums[0])
        return torch.cat([torch.where(finite, sums, 0.0), ~finite[None]])

    @torch.no_grad()
    def validate(self, batch: Tensor) -> Tensor:
        return self._measure(batch)[1]

    def epoch(
        self,
        step: Batched,
        validate: Batched,
        shuffle: bool,
        before_epoch: Callable[[int], object],
        extras: Callable[[], Mapping[str, SupportsFloat]],
    ) -> Generator[None, None, bool]:
        """Do what remains of the next epoch. Returns False if asked to stop first."""
        run, epoch = self.trainer.run, self.fit.epochs + 1
        with self.lane.turn(epoch, "start"):
            order = self.train[torch.randperm(len(self.train))] if shuffle else self.train
            rate = self.adam.schedule(epoch)
            before_epoch(epoch)
            val_sums = self.sums.new_zeros(2)

        self.model.train()
        for samples in torch.split(order, self.params.batch_size * self.params.accumulate)[self.steps :]:
            if run.stopping:
                return False
            if self.files.due:
                self.save()
            with self.lane.turn(epoch, "train", self.steps):
                self.sums += step(samples)
            self.steps += 1
            yield

        self.model.eval()
        for number, batch in enumerate(torch.split(self.val, self.trainer.eval_batch_size)):
            if run.stopping:
                return False
            with self.lane.turn(epoch, "validate", number):
                val_sums += validate(batch)
            yield

        while self.lane.busy():
            yield
        with self.lane.turn(epoch, "end"), torch.no_grad():
            self._conclude(epoch, val_sums, {"lr": rate, **extras()})
        yield
        return True

    def _conclude(self, epoch: int, val_sums: Tensor, extras: Mapping[str, SupportsFloat]) -> None:
        """Log the epoch, and judge it. The host reads the device only here."""
        total, terms, bad_steps, val_total, val_terms = torch.cat([self.sums, val_sums]).tolist()
        if not val_terms or not (terms or bad_steps):
            raise InputError(f"Every {'training' if val_terms else 'validation'} target is missing.")
        val_loss = val_total / val_terms
        row = {"epoch": epoch, "train_loss": total / terms if terms else math.nan, "val_loss": val_loss}
        row |= {name: float(value) for name, value in extras.items()}
        self.fit.history.append(row)
        self.trainer.run.log(row)
        self.sums.zero_()
        self.steps = 0

        if math.isfinite(val_loss) and val_loss < self.fit.val_loss - self.params.min_gain:
            self.fit.best_epoch, self.fit.val_loss = epoch, val_loss
            self.best = _on_cpu(self.model.state_dict())
        self.bad_epochs = self.bad_epochs + 1 if bad_steps or not math.isfinite(val_loss) else 0
        # A run that ends before the limit is reached must not pass off untrained weights as a result.
        never_finite = self.over and (self.bad_epochs == epoch or not self.best)
        if self.bad_epochs >= self.params.diverge_after or never_finite:
            self.files.discard_latest()
            first = epoch - self.bad_epochs + 1
            span = f"epoch {epoch}" if first == epoch else f"epochs {first} to {epoch}"
            raise Diverged(f"The loss or its gradient was not finite in {span}.")
