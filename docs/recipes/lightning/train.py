"""A Lightning script. It fits made-up points, and logs to a CSV file."""

import argparse

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader


class Line(pl.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.lr, self.layer = lr, torch.nn.Linear(4, 1)

    def training_step(self, x):
        return torch.nn.functional.mse_loss(self.layer(x), x.sum(1, keepdim=True).sin())

    def validation_step(self, x):
        self.log("val_loss", self.training_step(x))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

pl.seed_everything(args.seed)
x = torch.randn(96, 4)
trainer = pl.Trainer(
    max_epochs=4,
    logger=pl.loggers.CSVLogger("."),
    callbacks=[pl.callbacks.ModelCheckpoint("checkpoints", save_last=True)],
)
trainer.fit(Line(args.lr), DataLoader(x[:64], 16), DataLoader(x[64:], 32), ckpt_path="last")
