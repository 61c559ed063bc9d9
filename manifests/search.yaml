# The study's search spaces for the two continuous-time models: 30 settings each, drawn at random, on one
# seed. The winner is picked by validation loss alone. A stride of 5 stands in for the study's shorter record.
name: search
site: uct-l40s
seeds: [42]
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
    grid:
      lr: [0.0001, 0.0003, 0.001, 0.003, 0.006, 0.01]
      batch_size: [32, 64, 128]
      dropout: [0.1, 0.2, 0.3, 0.4]
      width: [32, 64, 128]
      neighbours: [10, 13, 20]
    sample: 30
    select: val_loss
    metric: val_loss
  stgode:
    task: stations.regression
    params: {model: stgode}
    grid:
      lr: [0.0001, 0.0003, 0.001, 0.002, 0.003, 0.006]
      batch_size: [8, 16, 32]
      tau: [3, 6, 12]
      sigma_km: [100, 200, 500]
      epsilon: [0.3, 0.5, 0.8]
    sample: 30
    select: val_loss
    metric: val_loss
