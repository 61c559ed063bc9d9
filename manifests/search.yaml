# The study's search for the two continuous-time models: 30 trials each on one seed, with TPE and median pruning
# after ten epochs. The winners are picked by validation loss alone, and then trained with ten seeds.
# A stride of 5 stands in for the study's shorter record. STGODE's graphs take their scales from the network.
name: search
site: uct-l40s
seeds: 42..51
params:
  data: data/stations
  target: temperature
  max_epochs: 60
  patience: 5
  stride: 5
groups:
  mtgode:
    task: stations.regression
    params: {model: mtgode}
    seeds: 42
    search:
      trials: 30
      prune: true
      warmup: 10
      space:
        lr: [0.0001, 0.0003, 0.001, 0.003, 0.006, 0.01]
        batch_size: [32, 64, 128]
        dropout: [0.1, 0.2, 0.3, 0.4]
        width: [32, 64, 128]
        neighbours: [10, 13, 20]
    select: val_loss
    metric: val_loss
  stgode:
    task: stations.regression
    params: {model: stgode}
    seeds: 42
    search:
      trials: 30
      prune: true
      warmup: 10
      space:
        lr: [0.0001, 0.0003, 0.001, 0.002, 0.003, 0.006]
        batch_size: [8, 16, 32]
        tau: [3, 6, 12]
    select: val_loss
    metric: val_loss
  best-mtgode:
    task: stations.regression
    best_of: mtgode
    metric: test_mae
  best-stgode:
    task: stations.regression
    best_of: stgode
    metric: test_mae
