"""A script for the Hugging Face Trainer. It trains a tiny BERT on made-up tokens, and downloads nothing."""

import os

import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint

[args] = transformers.HfArgumentParser(transformers.TrainingArguments).parse_args_into_dataclasses()

transformers.set_seed(args.seed)
rows = [{"input_ids": tokens, "labels": int(tokens[0] < 5)} for tokens in torch.randint(10, (96, 6))]
config = transformers.BertConfig(
    vocab_size=10, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
)
model = transformers.BertForSequenceClassification(config)
trainer = transformers.Trainer(model, args, train_dataset=rows[:64], eval_dataset=rows[64:])

os.makedirs(args.output_dir, exist_ok=True)
trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output_dir))
trainer.save_state()
