"""The array operations that the frame pipeline is written in."""
