"""`unshade eval`: image quality metrics, with no torch."""
