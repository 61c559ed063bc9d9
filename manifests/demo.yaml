# The whole study in miniature, on a built-in made-up network. It needs no Slurm, GPU or download:
#   campaign submit demo --local && campaign collect
name: demo
note: >-
  Synthetic data. These runs trained narrow models for seconds on a made-up network of six stations.
  They show what a report holds, and say nothing about real weather or about which model is best.
seeds: 42..45
resources: {gpus: 0, cpus: 1, per_process: 4}
params:
  data: builtin:synthetic
  stride: 97
  max_epochs: 5
  batch_size: 32
  lr: 0.01
  width: 16
groups:
  regression:
    task: stations.regression
    grid:
      model: [mtgode, stgode, agcrn, clcrn]
      target: [temperature, humidity]
    overrides:
      - {when: {model: stgode}, set: {middle: 8, head_width: 96}}
    metric: test_mae
    compare: model
    factorial:
      learned graph: [agcrn, mtgode]
      continuous time: [mtgode, stgode]
  detection:
    task: stations.detection
    grid:
      model: [mtgode, agcrn, clcrn]
    metric: test_pr_auc
    goal: max
    compare: model
