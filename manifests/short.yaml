# The four models at full size on real data, in about 20 minutes of one CPU core:
#   campaign data fetch knmi --out data/stations
#   campaign submit short --local
# Each run gets a minute or two, so the epochs, batches and schedules are not the study's.
name: short
note: >-
  Short runs: each trained for one or two CPU-minutes on one window in 29. They show that the models learn,
  and do not rank them as full training would.
seeds: 42..44
resources: {gpus: 0, cpus: 1}
params:
  data: data/stations
  stride: 29
  test_stride: 7
groups:
  regression:
    task: stations.regression
    params: {target: temperature}
    grid:
      model: [mtgode, stgode, agcrn, clcrn]
    overrides:
      - {when: {model: mtgode}, set: {max_epochs: 5, lr_milestones: [4], batch_size: 16, lr: 0.003}}
      - {when: {model: stgode}, set: {max_epochs: 3, lr_milestones: [2], lr: 0.002}}
      - {when: {model: agcrn}, set: {max_epochs: 10, patience: 4, lr_milestones: [8], batch_size: 16}}
      - {when: {model: clcrn}, set: {max_epochs: 8, patience: 4, lr_milestones: [6]}}
    metric: test_mae
    compare: model
    factorial:
      learned graph: [agcrn, mtgode]
      continuous time: [mtgode, stgode]
  detection:
    task: stations.detection
    params: {model: agcrn, max_epochs: 8, patience: 4, lr_milestones: [6], batch_size: 16}
    metric: test_pr_auc
    goal: max
