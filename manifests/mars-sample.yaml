# The whole study on one week of OpenMARS, small enough for a laptop.
#   campaign submit mars-sample --local --set params.data=FILE
name: mars-sample
note: >-
  One quiet week of real OpenMARS fields from Mars Year 35, in slices of 2 steps, with a narrow network and few
  epochs. It shows that the pipeline works. It does not measure forecast skill or reproduce the paper.
seeds: 42..46
params:
  data: data/openmars_my35_ls55_my35_ls58_cut.nc
  year: null  # split the one record by time
  window: 2
  val_fraction: 0.25
  test_fraction: 0.28
  width: 64
  batch_size: 4
  accumulate: 1
  max_epochs: 40
  patience: 10
groups:
  forecast:
    task: planets.forecast
    grid:
      model: [magma, linear, forest, lstm, gru, tcn, last_value, window_mean]
    metric: primary_r2
    goal: max
    compare: model
