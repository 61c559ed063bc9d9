#!/bin/bash
# A site: the header that your cluster's documentation shows for a job. Paste yours over the lines below.
# `campaign` sets the job's name, array and log files itself. Check the result with: campaign doctor --site FILE
##SBATCH --partition=gpu
##SBATCH --account=my-project
##SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=1
#SBATCH --time=04:00:00
# Limits are read from Slurm. State your cap on queued jobs only if it is hidden or you want a lower one:
##CAMPAIGN --max-jobs=5
# To execute each run inside a container:
##CAMPAIGN --launcher="apptainer exec --nv image.sif"
# Set-up lines, such as `module load cuda`, go below. Jobs inherit the environment that you submit from.
# Leave out the example's own work. End a line with `# set-up` where `campaign` cannot tell that it is.
