#!/bin/bash
# University of Cape Town HPC: L40S cards on a student account (5 queued jobs, 2 GPUs, 32 cores, 24 hours).
# From the published documentation and users' notes; check it with: campaign doctor --site uct-l40s-student --job
#SBATCH --partition=l40s
#SBATCH --account=l40sugrd
#SBATCH --gres=gpu:l40s:1
#SBATCH --cpus-per-task=12
#SBATCH --time=24:00:00
#CAMPAIGN --max-jobs=5
# Workers run the Python that submitted, by its path, so they can do without a module that was renamed.
module load python/miniconda3-py3.12 || true
# The module puts its own Python first. Commands should find the environment that you submitted from.
export PATH="$(dirname "$CAMPAIGN_PYTHON"):$PATH"
