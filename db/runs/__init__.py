"""Runs: series of checkpoints, and the `Checkpointer` that looks after one."""
