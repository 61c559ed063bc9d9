seed: 0
epochs: 4
optimiser:
  lr: 0.1
  weight_decay: 0
hydra:
  job:
    chdir: true
