"""Procedural shadows in NumPy and OpenCV, for training and for the demo clip.

Unless a docstring states otherwise, an image is (h, w, 3) float32 RGB in 0..1, gamma-encoded as by a camera. An alpha
map (of an object) and an occlusion map (the fraction of the light source that is blocked) are (h, w) float32 in 0..1.
A seed determines a run's samples, so reordering the calls to a random generator changes them.
"""
