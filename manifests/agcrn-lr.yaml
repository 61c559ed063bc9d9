# The rate diagnostic: one run for each candidate rate, judged by a rule that is fixed before the runs.
# The report applies the rule to any group whose grid is `lr` alone.
name: agcrn-lr
site: uct-l40s
seeds: [42]
params:
  data: data/stations
groups:
  rates:
    task: stations.regression
    note: >-
      The rule, fixed in advance: a rate is healthy if its best epoch is the third or later and its best
      validation loss is at most 0.97 of the first epoch's. Take the healthy rate of lowest validation loss.
    params: {model: agcrn, target: temperature}
    grid:
      lr: [0.01, 0.009, 0.003, 0.001]
    metric: val_loss
