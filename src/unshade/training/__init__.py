"""`unshade train`: recipes, sampling, losses, optimisers and the trainer."""
