# Next-day weather for Abidjan and Kigali, after Akazan et al. (2025), arXiv:2505.22686. See docs/cities.md.
name: cities
seeds: 42..51
# The models are tiny, so they need no GPU. A cell's seeds share one process and its import of torch.
resources: {gpus: 0, cpus: 2, time: 24:00:00, per_process: 10}
params: {data: data/cities}  # NASA POWER daily files, each named after its city
groups:
  forecast:
    task: cities.forecast
    grid:
      city: [abidjan, kigali]
      target: [temperature, pressure, precipitation]
      model:
        [persistence, ridge, lstm, gru, bilstm, bigru, ensemble,
         kan, kan-lag1, tkan, tkan-silu, tkan-gelu, tkan-mish]
    metric: test_r2
    goal: max
    compare: model
  not-a-forecast:
    task: cities.same_day
    note: >-
      This is not a forecast. The KAN reads the other variables of the day that it estimates, as the paper's
      does, and they give that day's temperature away.
    grid:
      city: [abidjan, kigali]
      target: [temperature, pressure, precipitation]
    metric: test_r2
    goal: max
