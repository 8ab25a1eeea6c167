"""Constants that the command line reads without importing NumPy."""

TARGET_FPS = 47.0
"""The default target of speed reports: the published rate of ShadowFormer++ at 224x224 on a GPU."""
