name: hydra
seeds: 1..3
groups:
  main:
    command: [python, train.py, "{overrides}", hydra.run.dir=out]
    grid: {optimiser.lr: [0.01, 0.1]}
    metrics: history.json
    metric: val_loss
