"""Where a study's workers run: in this process, one on each GPU, under `accelerate launch`, or on Slurm."""
