"""The job runner of the recipes: logging, skipping up-to-date jobs, and sharding on Slurm."""
