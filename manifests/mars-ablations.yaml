# What each part of MaGMA is worth: the model is trained again without one input or one kind of edge.
#   campaign submit mars-ablations --set params.data=FOLDER
name: mars-ablations
site: uct-l40s
seeds: 42..46
retries: 2
resources: {gpus: 1, cpus: 4, time: "24:00:00"}
params:
  data: data/openmars  # as in mars.yaml, whose cached graph these runs share
  model: magma
groups:
  ablations:
    task: planets.forecast
    grid:
      without: [nothing, history, static, column, edges, temporal edges, spatial edges, similarity edges]
    metric: primary_r2  # dust R², averaged over horizons and test years
    goal: max
    compare: without
