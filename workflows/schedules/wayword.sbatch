#!/bin/bash
#SBATCH --job-name=wayword
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --gpus=1
#SBATCH --time=08:00:00
#SBATCH --output=/srv/wayword/slurm-%j.log
#SBATCH --open-mode=append
#SBATCH --dependency=singleton
#SBATCH --requeue
#SBATCH --signal=B:TERM@300

# Slurm sends SIGTERM five minutes before the time limit, to this shell alone. With exec, the
# command gets it and saves its training. Further arguments of sbatch are passed on.
exec /srv/wayword/venv/bin/wayword run /srv/wayword/recipe.toml --data /srv/wayword/data --work /srv/wayword/work "$@"
