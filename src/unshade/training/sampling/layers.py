"""The layers that samples are composed of: random crops of stored images, backgrounds, and occlusion maps."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from unshade.core.types import Array, FloatArray, Size, UInt8Array
from unshade.data.synthesis.augmentation import transform_colours
from unshade.data.synthesis.road_markings import add_road_markings
from unshade.data.synthesis.shading import (
    add_penumbra,
    alpha_blend,
    flatten_texture,
    perturb_edge,
    render_random_shadow,
)
from unshade.data.synthesis.silhouettes import sample_offscreen_occluder, sample_streaks
from unshade.data.synthesis.textures import (
    add_inlay,
    add_markings,
    jitter_hue,
    sample_material_boundary,
    sample_plain_texture,
    sample_road_texture,
)
from unshade.data.synthesis.warping import warp_cubic
from unshade.training.sampling.image_store import ImageStore
from unshade.training.sampling.stored_images import STORAGE_SCALE, RealPair


class LayerSampler:
    """Samples images and maps, all as float32 in 0..1.

    Args:
        store: The source images.
        size: The (width, height) of every layer.
        rng: The random generator.
        road_marking_probability: How often a road's markings are wide ones. On other surfaces it is half as often.
    """

    def __init__(self, store: ImageStore, size: Size, rng: Generator, *, road_marking_probability: float = 0.0) -> None:
        self.store = store
        self.size = size
        self.rng = rng
        self._road_marking_probability = road_marking_probability

    def crop_images(self, *images: UInt8Array, upright: bool = False) -> list[FloatArray]:
        """Crop a random window, at about the scale at which the network sees frames.

        Args:
            images: Aligned images or maps.
            upright: If True, rotate by only a few degrees.

        Returns:
            The same window of each of `images`.
        """
        rng = self.rng
        crop_size = np.array(self.size)
        image_size = np.array(images[0].shape[1::-1])
        if upright:
            tilt = rng.normal(0, 8)
            angle = tilt if rng.random() < 0.5 else 0.0
        else:
            angle = (0, 90 * int(rng.integers(4)), rng.uniform(0, 360))[rng.integers(3)]
        scale = min(
            STORAGE_SCALE * math.exp(rng.uniform(-0.3, 0.35)), (image_size / crop_size).min() * rng.uniform(0.9, 1.1)
        )
        axis_scales = scale * np.exp(rng.uniform(-0.12, 0.12) * np.array([1, -1]))
        centre_range = np.maximum(image_size - crop_size * axis_scales, 0.1 * image_size)
        centre = image_size / 2 + rng.uniform(-0.5, 0.5, 2) * centre_range
        transform = cv2.getRotationMatrix2D((0, 0), angle, 1)
        transform[:, :2] = transform[:, :2] * (int(rng.choice([1, -1])), 1) / axis_scales[:, None]
        transform[:, 2] = (crop_size - 1) / 2 - transform[:, :2] @ (centre - 0.5)
        return [self._warp_image(image, transform, cv2.BORDER_REFLECT) for image in images]

    def _warp_image(self, image: Array, transform: Array, border_mode: int) -> FloatArray:
        """Warp with cubic weights: bilinear weights would blur more than the runtime's downsampling does."""
        return np.asarray(np.multiply(warp_cubic(image, transform, self.size, border_mode), 1 / 255, dtype=np.float32))

    def downscale_and_tile(self, *images: UInt8Array, upright: bool = False) -> list[FloatArray]:
        """Downscale, rotate and tile images, since the datasets' shadows are large and those in wide scenes are small.

        Args:
            images: Aligned images or maps.
            upright: If True, do not rotate, foreshorten or mirror.

        Returns:
            Each of `images`, with the same transform.
        """
        rng = self.rng
        scale = STORAGE_SCALE * math.exp(rng.uniform(0, 1.2))
        vertical_scale = 1.0 if upright else math.exp(rng.uniform(0, 0.5))
        height, width = images[0].shape[:2]
        tile_size = (max(2, round(width / scale)), max(2, round(height / scale / vertical_scale)))
        transform = cv2.getRotationMatrix2D((0, 0), 0 if upright else float(rng.choice([0, rng.uniform(0, 360)])), 1)
        transform[:, 2] = rng.integers(2 * max(tile_size), size=2)
        border_mode = cv2.BORDER_WRAP if upright else cv2.BORDER_REFLECT
        tiles = (cv2.resize(image, tile_size, interpolation=cv2.INTER_AREA) for image in images)
        return [self._warp_image(tile, transform, border_mode) for tile in tiles]

    def sample_view(self, *images: UInt8Array, upright: bool = False) -> list[FloatArray]:
        """Pass `images` and `upright` to `crop_images`, or occasionally to `downscale_and_tile`."""
        transform_images = self.downscale_and_tile if self.rng.random() < 0.22 else self.crop_images
        return transform_images(*images, upright=upright)

    def _select_pair(self) -> RealPair:
        return self.store.ground_pairs[int(self.rng.integers(len(self.store.ground_pairs)))]

    def add_markings(self, image: FloatArray, *, road_lines: bool = False) -> FloatArray:
        """Return `image` with wide road markings, or else with thin lines or text. `road_lines` is True for a road."""
        probability = self._road_marking_probability * (1 if road_lines else 0.5)
        if probability and self.rng.random() < probability:
            return add_road_markings(self.rng, image)
        return add_markings(self.rng, image, road_lines=road_lines)

    def sample_background(self) -> FloatArray:
        """Return a shadow-free texture, either procedural or from a pair's target."""
        rng = self.rng
        is_procedural = rng.random() < 0.2
        if is_procedural:
            sample_texture = sample_road_texture if rng.random() < 0.4 else sample_plain_texture
            background = sample_texture(rng, *self.size)
        else:
            (background,) = self.sample_view(self._select_pair().target)
            if rng.random() < 0.2:
                background = jitter_hue(rng, background)
        if rng.random() < 0.1:
            background = alpha_blend(background, self.sample_background(), sample_material_boundary(rng, *self.size))
        if rng.random() < (0.22 if is_procedural else 0.12):
            return add_inlay(rng, background, self.sample_background())
        return self.add_markings(background) if rng.random() < (0.6 if is_procedural else 0.15) else background

    def sample_unpaired_image(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Crop a random unpaired image.

        Returns:
            The image, its label uncertainty and its foreground alpha. If the store has no such images, a
            background texture and two maps of zeros.
        """
        unpaired_images = self.store.backgrounds
        if not unpaired_images:
            shape = self.size[::-1]
            return self.sample_background(), np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        unpaired_image = unpaired_images[int(self.rng.integers(len(unpaired_images)))]
        image, label_uncertainty, foreground = self.crop_images(*unpaired_image, upright=True)
        if self.rng.random() < 0.3:
            image = jitter_hue(self.rng, image)
        return image, label_uncertainty, foreground

    def sample_real_pair(self) -> tuple[FloatArray, FloatArray]:
        """Return the input and the target of a random real pair, augmented."""
        rng = self.rng
        pair = self._select_pair()
        input_image, target = self.sample_view(pair.input, pair.target)
        target = transform_colours(target, np.diag(pair.exposure_gain))
        uniform_sample = rng.random()
        if uniform_sample < 0.2:  # A fainter shadow.
            input_image += (target - input_image) * np.float32(rng.uniform(0, 0.6))
        elif uniform_sample < 0.32:  # A camera with more contrast, in which the shadow is darker.
            exponent = np.float32(rng.uniform(1.2, 1.8))
            pivot = target.mean() + np.float32(0.1)
            input_image = np.minimum(pivot * (input_image / pivot) ** exponent, 1)
            target = np.minimum(pivot * (target / pivot) ** exponent, 1)
        elif uniform_sample < 0.46:  # The same light on another material, whose albedo multiplies both images.
            texture = self.sample_background() + np.float32(0.1)
            albedo = (texture / (texture.mean() * np.float32(1.1))) ** np.float32(rng.uniform(0.4, 1))
            input_image = np.minimum(input_image * albedo, 1)
            target = np.minimum(target * albedo, 1)
        if rng.random() < 0.15:  # The same shadow, masked to another shape.
            occlusion = self.sample_occlusion()
            input_image = alpha_blend(target, input_image, occlusion if rng.random() < 0.5 else 1 - occlusion)
        return input_image, target

    def sample_occlusion(self) -> FloatArray:
        """Return the occlusion map of an off-screen object, either procedural or from a real pair."""
        rng = self.rng
        uniform_sample = rng.random()
        if uniform_sample < 0.35:
            (occlusion,) = self.sample_view(self._select_pair().occlusion)
        elif uniform_sample < 0.42:
            occlusion = add_penumbra(rng, sample_streaks(rng, *self.size), 2.0)
        else:
            occlusion = add_penumbra(rng, sample_offscreen_occluder(rng, *self.size), 14.0)
        # With almost no lit pixels, a shadow cannot be distinguished from a dark surface.
        return 1 - occlusion if occlusion.mean() > 0.88 else occlusion

    def render_pair(
        self,
        target: FloatArray,
        occlusion: FloatArray,
        typical_depth: float,
        ambient_occlusion: FloatArray | float = 0.0,
    ) -> tuple[FloatArray, FloatArray]:
        """Render a random shadow on an image.

        Args:
            target: The shadow-free image.
            occlusion: The shadow's occlusion map.
            typical_depth: See `render_random_shadow`.
            ambient_occlusion: See `render_random_shadow`.

        Returns:
            The input and the target, whose texture may have been flattened inside the shadow.
        """
        rng = self.rng
        if rng.random() < 0.35:
            occlusion = perturb_edge(rng, occlusion, target)
            target = flatten_texture(rng, target, occlusion)
        input_image = render_random_shadow(rng, target, occlusion, typical_depth, ambient_occlusion)
        # Each real pair has a single shadow, from which the model would learn to treat a second shadow as texture.
        if rng.random() < 0.2:
            blurred = cv2.GaussianBlur(self.sample_occlusion(), (0, 0), rng.uniform(1.5, 6))
            faint_occlusion = np.asarray(blurred * rng.uniform(0.2, 0.8), np.float32)
            input_image = np.minimum(input_image, render_random_shadow(rng, target, faint_occlusion, 0.3))
        return input_image, target
