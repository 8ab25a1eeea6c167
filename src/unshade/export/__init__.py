"""Checkpoints to model files that the runtime opens."""
