# The station study: 160 regression and 30 detection runs. docs/stations.md describes it.
#   campaign data fetch knmi --out data/stations
#   campaign submit full
# Each model's rate, batch, schedule and widths are the task's defaults. For a short trial, add
#   --set params.stride=97 --set params.max_epochs=1
name: full
site: uct-l40s
seeds: 42..51
retries: 2
params:
  data: data/stations
groups:
  regression:
    task: stations.regression
    grid:
      model: [mtgode, stgode, agcrn, clcrn]
      target: [temperature, pressure, humidity, wind_speed]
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
