"""Many runs from one command: expand, resume, and run in a process pool or on Slurm."""
