"""The image file formats and their metadata. `image_io.py` is the interface to them."""
