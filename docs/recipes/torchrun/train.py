"""A script for torchrun. Its processes fit made-up points together, and the first one logs to TensorBoard."""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from tensorboardX import SummaryWriter

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.manual_seed(args.seed)
x = torch.randn(96, 4)
y = x.sum(1, keepdim=True).sin()
layer = torch.nn.Linear(4, 1)

done, checkpoint = 0, Path("last.pt")
if checkpoint.exists():
    weights, done = torch.load(checkpoint)
    layer.load_state_dict(weights)
model = torch.nn.parallel.DistributedDataParallel(layer)
optimiser = torch.optim.SGD(model.parameters(), args.lr)

for epoch in range(done + 1, 5):
    for batch in torch.arange(64).split(16):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(x[batch[rank::ranks]]), y[batch[rank::ranks]]).backward()
        optimiser.step()
    if rank == 0:
        with SummaryWriter("logs", filename_suffix=f".{epoch}") as writer:
            writer.add_scalar("val_loss", torch.nn.functional.mse_loss(layer(x[64:]), y[64:]).item(), epoch)
        torch.save((layer.state_dict(), epoch), "new.pt")
        Path("new.pt").replace(checkpoint)
dist.destroy_process_group()
