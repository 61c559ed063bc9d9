"""A plain PyTorch script. It fits made-up points, and prints its loss after each epoch."""

import argparse
from pathlib import Path

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--hidden", type=int, nargs=2, default=[8, 8])
parser.add_argument("--nesterov", action="store_true")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

torch.manual_seed(args.seed)
x = torch.randn(96, 4)
y = x.sum(1, keepdim=True).sin()
first, second = args.hidden
model = torch.nn.Sequential(
    torch.nn.Linear(4, first), torch.nn.Tanh(), torch.nn.Linear(first, second), torch.nn.Linear(second, 1)
)
optimiser = torch.optim.SGD(model.parameters(), args.lr, momentum=0.5, nesterov=args.nesterov)

done, checkpoint = 0, Path("last.pt")
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    optimiser.load_state_dict(saved["optimiser"])
    done = saved["epoch"]

for epoch in range(done + 1, args.epochs + 1):
    for batch in torch.arange(64).split(16):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(x[batch]), y[batch]).backward()
        optimiser.step()
    print(f"epoch={epoch} val_loss={torch.nn.functional.mse_loss(model(x[64:]), y[64:]):.6f}")
    # Renaming is one step, so a kill never leaves half a checkpoint.
    torch.save({"model": model.state_dict(), "optimiser": optimiser.state_dict(), "epoch": epoch}, "new.pt")
    Path("new.pt").replace(checkpoint)
