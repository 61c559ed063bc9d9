name: trainer
seeds: 1..3
groups:
  main:
    command: [python, train.py, --output_dir, out, "{args}"]
    params:
      num_train_epochs: 4
      per_device_train_batch_size: 16
      eval_strategy: epoch
      save_strategy: epoch
    grid: {learning_rate: [0.01, 0.1]}
    metrics: trainer_state.json
    metric: eval_loss
