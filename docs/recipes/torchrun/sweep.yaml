name: torchrun
seeds: 1..3
groups:
  main:
    command: [torchrun, --nproc-per-node, 2, train.py, "{args}"]
    grid: {lr: [0.01, 0.1]}
    metrics: tensorboard
    metric: val_loss
