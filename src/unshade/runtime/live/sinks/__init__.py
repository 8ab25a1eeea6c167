"""The outputs of `unshade live`."""
