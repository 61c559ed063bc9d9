# MaGMA and its baselines on the OpenMARS archive: train on Mars Year 28, test on 29 to 32 and 34.
#   campaign submit mars --set params.data=FOLDER
name: mars
site: uct-l40s
seeds: 42..46
retries: 2
resources: {gpus: 1, cpus: 12, time: "24:00:00"}
params:
  data: data/openmars  # a folder of the archive's NetCDF files
  threads: 8  # for the random forest
  # precision: bf16  # mixed precision, as in the paper; not yet tried on a GPU
groups:
  forecast:
    task: planets.forecast
    grid:
      model: [magma, linear, forest, lstm, gru, tcn, last_value, window_mean]
    metric: primary_r2  # dust R², averaged over horizons and test years
    goal: max
    compare: model
