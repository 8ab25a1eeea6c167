"""Targets that models make for unpaired images."""
