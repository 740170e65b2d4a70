# Submit the jobs as a Slurm array; needs the slurm extra. Most keys are submitit's.
_target_: rlbench.sweeps.slurm.SlurmLauncher
jobs_per_task: null  # jobs that one array task runs in turn; null spreads the sweep over at most 100 tasks
wait: true  # false returns once the array is queued; the same command collects it later
timeout_min: 60  # of one array task, all its jobs together
cpus_per_task: 1
mem_gb: null  # null is the cluster's default
gpus_per_node: null
name: rlbench  # as squeue shows it
slurm_partition: null
slurm_account: null
slurm_qos: null
slurm_constraint: null
slurm_array_parallelism: 256  # tasks running at once
slurm_signal_delay_s: 90  # how long before the time limit a job is told to save
slurm_setup: null  # shell lines to run first, such as ["module load cuda"]
slurm_additional_parameters: null  # any other sbatch option, such as {mail-type: END}
