"""The networks, as PyTorch modules, and their checkpoint format."""
