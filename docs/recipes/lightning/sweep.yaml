name: lightning
seeds: 1..3
groups:
  main:
    command: [python, train.py, "{args}"]
    grid: {lr: [0.01, 0.1]}
    metrics: lightning_logs/*/metrics.csv
    metric: val_loss
