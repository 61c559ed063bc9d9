#!/bin/bash
# University of Cape Town HPC: L40S cards on the general account (8 GPUs, 96 cores, 48 hours).
# From the published documentation and users' notes; check it with: campaign doctor --site uct-l40s --job
#SBATCH --partition=l40s
#SBATCH --account=l40sfree
#SBATCH --gres=gpu:l40s:1
#SBATCH --cpus-per-task=12
#SBATCH --time=48:00:00
# Workers run the Python that submitted, by its path, so they can do without a module that was renamed.
module load python/miniconda3-py3.12 || true
# The module puts its own Python first. Commands should find the environment that you submitted from.
export PATH="$(dirname "$CAMPAIGN_PYTHON"):$PATH"
