#!/bin/bash
# University of Cape Town HPC: A100 cards. Access is by group: export SBATCH_ACCOUNT=<yours> before you submit.
# From the published documentation and users' notes; check it with: campaign doctor --site uct-a100 --job
#SBATCH --partition=a100
##SBATCH --account=your-group
#SBATCH --gres=gpu:ampere:1
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
# Workers run the Python that submitted, by its path, so they can do without a module that was renamed.
module load python/miniconda3-py3.12 || true
# The module puts its own Python first. Commands should find the environment that you submitted from.
export PATH="$(dirname "$CAMPAIGN_PYTHON"):$PATH"
