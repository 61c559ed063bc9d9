# The same study on another planet: one month of ERA5 temperature over the British Isles.
#   campaign submit earth-sample --local --set params.data=FILE
name: earth-sample
note: >-
  Real ERA5 2 m temperature for March 2019 (contains modified Copernicus Climate Change Service information),
  with a narrow network and few epochs. It shows that other grids are configuration; it does not measure skill.
seeds: 42..46
params:
  data: data/era5_t2m_uk_2019-03.nc
  variables: [t2m]
  lat: latitude
  lon: longitude
  level: null
  year: null  # split the one record by time
  wrap: false
  patch: 5  # 33 × 49 cells give 7 × 10 patches, with smaller ones at two edges
  regime: t2m
  regime_quantile: 0.9  # the warmest tenth of the training nodes
  width: 64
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
