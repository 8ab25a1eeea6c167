"""A small training manifest with every kind of row."""

import numpy as np
from PIL import Image

from support.media import make_shadow_image, make_target_image

MANIFEST_TEXT = """kind,group,label,input,target,objects,road
pair,ground,,shadow-0.png,clean-0.png,,
pair,documents,,shadow-1.png,clean-1.png,,
clean,streets,none,clean-2.png,,objects.png,road.png
clean,faces,none,clean-1.png,,,
unlabelled,streets,shadow,shadow-2.png,,,
unlabelled,streets,maybe,clean-0.png,,objects.png,road.png
cutout,,,cutout.png,,,
"""


def make_manifest(directory):
    """Write the manifest and its 160x96 images into `directory`, and return the manifest's path."""
    directory.mkdir(parents=True, exist_ok=True)
    objects = np.zeros((96, 160), np.uint8)
    objects[10:40, 120:150] = 255
    road = np.zeros((96, 160), np.uint8)
    road[48:] = 255
    images = {"objects": objects, "road": road, "cutout": np.dstack([make_target_image(), objects])}
    for index in range(3):
        images[f"shadow-{index}"] = make_shadow_image(index=index)
        images[f"clean-{index}"] = make_target_image(index=index)
    for name, pixels in images.items():
        Image.fromarray(pixels).save(directory / f"{name}.png")
    (directory / "manifest.csv").write_text(MANIFEST_TEXT)
    return directory / "manifest.csv"
