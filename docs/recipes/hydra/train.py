"""A Hydra script. It fits made-up points, and works in Hydra's output folder."""

import json
from pathlib import Path

import hydra
import torch


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(config):
    torch.manual_seed(config.seed)
    x = torch.randn(96, 4)
    y = x.sum(1, keepdim=True).sin()
    model = torch.nn.Linear(4, 1)
    optimiser = torch.optim.SGD(model.parameters(), **config.optimiser)

    history, checkpoint = [], Path("last.pt")
    if checkpoint.exists():
        weights, history = torch.load(checkpoint)
        model.load_state_dict(weights)

    for epoch in range(len(history) + 1, config.epochs + 1):
        for batch in torch.arange(64).split(16):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(model(x[batch]), y[batch]).backward()
            optimiser.step()
        loss = torch.nn.functional.mse_loss(model(x[64:]), y[64:]).item()
        history.append({"epoch": epoch, "val_loss": loss})
        Path("history.json").write_text(json.dumps(history))
        torch.save((model.state_dict(), history), "new.pt")
        Path("new.pt").replace(checkpoint)


main()
