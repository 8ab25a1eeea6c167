"""Inference: runs a model on frames. Only the `torch` backends import torch."""
