"""`tune_kernel` and `run_kernel`: Kernel Tuner's interface, translated into a job for a user's own kernel."""
