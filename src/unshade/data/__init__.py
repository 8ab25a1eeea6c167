"""Datasets and synthetic shadows, with no torch."""
