name: argparse
seeds: 1..3
groups:
  main:
    command: [python, train.py, "{args}"]
    params: {hidden: [16, 8], nesterov: true}
    grid: {lr: [0.01, 0.1]}
    metrics: {pattern: 'epoch=(?P<epoch>\d+) val_loss=(?P<val_loss>\S+)'}
    metric: val_loss
