name: study
seeds: 1..2
retries: 0
groups:
  main: {task: "train:train", grid: {x: [0, 2]}, metric: loss}
