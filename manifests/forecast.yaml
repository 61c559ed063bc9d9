# The quickest way to a good forecast: a small model on four variables and on extremes, on a CPU.
#   campaign data fetch knmi --out data/stations
#   campaign submit forecast --local
#   campaign forecast --data data/stations --out forecast.csv
# The settings were chosen on the KNMI network's validation years. docs/forecasts.md has the scores.
name: forecast
seeds: 42..44
resources: {gpus: 0, cpus: 1}
params:
  data: data/stations
  model: campaign_models.mixer:Mixer  # or your own, as my_model:Net
  features: [calendar, anomaly]
  predict: anomaly
  test_stride: 7
  lr: 0.0015
  weight_decay: 0.3
  batch_size: 128
  max_epochs: 3
  lr_milestones: [2]
groups:
  regression:
    task: stations.regression
    grid:
      target: [temperature, pressure, humidity, wind_speed]
  detection:
    task: stations.detection
    params:
      features: [calendar, anomaly, threshold]
      max_epochs: 2  # extremes are few, so the model soon learns them by heart
      lr_milestones: [1]
