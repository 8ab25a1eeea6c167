"""Objects on a ground plane, with attached shadows. The model must remove the shadows and keep the objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from unshade.core.types import FloatArray, Size, UInt8Array
from unshade.data.synthesis.shading import alpha_blend
from unshade.data.synthesis.silhouettes import project_silhouette, sample_silhouette, sample_smooth_noise
from unshade.data.synthesis.textures import jitter_hue


@dataclass(frozen=True)
class GroundCamera:
    """A camera that views a ground plane, and the sun's direction in its image.

    Attributes:
        horizon: The y coordinate at which the ground ends, from 0 (the top) to 1.
        foreshortening: The apparent length of a ground distance along y, relative to the same distance along x.
        shadow_tip_offset: The position of a shadow's tip, as (rightwards, upwards) in units of its object's height.
    """

    horizon: float
    foreshortening: float
    shadow_tip_offset: tuple[float, float]

    def warp_to_ground_plane(self, top_view: FloatArray) -> FloatArray:
        """Project a top-down view into this camera's perspective.

        Args:
            top_view: An image or an occlusion map.

        Returns:
            An array of the same shape, which is zero above the horizon.
        """
        height, width = top_view.shape[:2]
        row_count = height - int(self.horizon * height)
        inset = 0.22 * (1 - self.foreshortening) * width
        foreshortened_size = (width, max(8, round(height * self.foreshortening)))
        foreshortened = cv2.resize(top_view, foreshortened_size, interpolation=cv2.INTER_AREA)
        corners = np.array([(0, 0), (width, 0), (width, row_count), (0, row_count)], np.float32)
        warped_corners = np.array([(inset, 0), (width - inset, 0), *corners[2:]], np.float32)
        homography = cv2.getPerspectiveTransform(corners, warped_corners)
        warped = np.zeros_like(top_view)
        warped[-row_count:] = cv2.warpPerspective(
            foreshortened, homography, (width, row_count), borderMode=cv2.BORDER_REFLECT
        )
        return warped

    def sample_sky_alpha(self, rng: Generator, width: int, height: int) -> FloatArray:
        """Return the (`height`, `width`) alpha map of everything above a random skyline near the horizon."""
        skyline = self.horizon * (1.12 + 0.08 * np.clip(sample_smooth_noise(rng, width, 2, 5)[0], -1, 2))
        return np.asarray(np.clip(skyline * height - np.arange(height)[:, None], 0, 1), np.float32)


class ObjectLayer(NamedTuple):
    """Rendered objects.

    Attributes:
        image: The objects' colours, valid where `alpha` is above 0.
        alpha: The objects' alpha map.
        occlusion: The occlusion map of their shadows.
    """

    image: FloatArray
    alpha: FloatArray
    occlusion: FloatArray


def sample_camera(rng: Generator) -> GroundCamera:
    """Return a random camera, from a top-down view at noon to an eye-level view at dusk."""
    horizon = rng.uniform(0.1, 0.6) if rng.random() < 0.6 else 0.0
    foreshortening = rng.uniform(0.2, 0.6) if horizon else rng.uniform(0.3, 1)
    shadow_length = np.exp(rng.uniform(-1.5, 1.2))
    azimuth = rng.uniform(0, 2 * np.pi)
    if rng.random() < 0.3:  # A low sun, from the left or right.
        shadow_length = rng.uniform(1.2, 3.5)
        azimuth = rng.choice([0, np.pi]) + rng.normal(0, 0.2)
    offset_x = shadow_length * np.cos(azimuth)
    offset_y = shadow_length * foreshortening * np.sin(azimuth)
    return GroundCamera(horizon, foreshortening, (offset_x, np.copysign(max(abs(offset_y), 0.05), offset_y)))


def project_object_shadow(
    rng: Generator,
    silhouette: FloatArray,
    base: tuple[float, float],
    object_height: float,
    size: Size,
    camera: GroundCamera,
) -> FloatArray:
    """Project an upright object's shadow. A wide object is given depth too, so it shades the ground beneath it.

    Args:
        rng: The random generator.
        silhouette: The object's alpha map.
        base: The (x, y) of the object's bottom centre, in pixels.
        object_height: The object's height, in pixels.
        size: The output's (width, height).
        camera: Sets the shadow's direction and foreshortening.

    Returns:
        The shadow's occlusion map.
    """
    max_depth = min(object_height, 2 * object_height * float(silhouette.sum()) / len(silhouette) ** 2)
    depth = camera.foreshortening * max_depth * rng.uniform(0.05, 0.5)
    shadow_base = (base[0], base[1] - 0.4 * depth - 0.03 * object_height)
    occlusion = project_silhouette(silhouette, shadow_base, object_height, size, camera.shadow_tip_offset)
    return np.asarray(cv2.dilate(occlusion, np.ones((1 + round(depth), 1), np.uint8)), np.float32)


def _shade_silhouette(rng: Generator, alpha: FloatArray, camera: GroundCamera) -> FloatArray:
    """Render `alpha` as a rounded, untextured and often dark object, with diffuse shading and a specular highlight."""
    edge_distance = np.minimum(cv2.distanceTransform((alpha > 0.5).view(np.uint8), cv2.DIST_L2, 3), 64)
    radius = float(edge_distance.max()) + 1
    height_map = cv2.GaussianBlur(np.sqrt(edge_distance * (2 * radius - edge_distance)), (0, 0), 0.6 + 0.1 * radius)
    grad_y, grad_x = np.gradient(height_map)
    sun = np.array([-camera.shadow_tip_offset[0], -rng.uniform(0.3, 1.2), rng.uniform(0.4, 1.5)], np.float32)
    sun /= np.linalg.norm(sun)
    diffuse = np.maximum(sun[2] - sun[0] * grad_x - sun[1] * grad_y, 0) / np.sqrt(1 + grad_x**2 + grad_y**2)
    albedo = np.exp(rng.uniform(-2.0, -0.1) + rng.normal(0, rng.uniform(0, 0.4), 3))
    ambient = rng.uniform(0.3, 0.7)
    specular = rng.uniform(0, 0.5) * diffuse ** rng.uniform(10, 80)
    illumination = ambient + (1 - ambient) * diffuse
    channels = [illumination * float(channel_albedo) + specular for channel_albedo in albedo]
    return np.asarray(np.minimum(cv2.merge(channels), 1), np.float32)


def _resize_cutout(rng: Generator, cutout: UInt8Array, object_height: float) -> FloatArray:
    """Return an RGBA cutout in 0..1 at `object_height`, randomly stretched and mirrored."""
    height, width = cutout.shape[:2]
    size = (max(2, round(width * object_height / height * rng.uniform(0.6, 1.1))), max(2, round(object_height)))
    resized = cv2.resize(cutout, size, interpolation=cv2.INTER_AREA)
    return np.asarray(resized[:, :: rng.choice([1, -1])] / np.float32(255))


def _augment_cutout_colours(rng: Generator, colours: FloatArray) -> FloatArray:
    brightness = np.float32(rng.uniform(0.25, 0.8) if rng.random() < 0.4 else 1)
    if rng.random() < 0.1:  # A black object has highlights, which distinguish it from a shadow.
        colours = np.square(np.square(colours)) + rng.uniform(0.02, 0.1)
    colours = colours * brightness
    return jitter_hue(rng, colours) if rng.random() < 0.3 else colours


def render_objects(
    rng: Generator, camera: GroundCamera, cutouts: Sequence[UInt8Array], texture: FloatArray
) -> ObjectLayer:
    """Render one to seven upright objects, and their shadows.

    Args:
        rng: The random generator.
        camera: Sets the horizon and the shadows' direction.
        cutouts: Real objects as uint8 RGBA. If there are any, most objects are drawn from them.
        texture: An image that fills the procedural silhouettes that are not shaded. It sets the output's size.

    Returns:
        The objects and their shadows.
    """
    height, width = texture.shape[:2]
    size = (width, height)
    image = texture * np.float32(rng.uniform(0.15, 0.6) if rng.random() < 0.5 else 1)
    layer_alpha = np.zeros((height, width), np.float32)
    occlusion = np.zeros((height, width), np.float32)
    scale = np.exp(rng.uniform(-1.5, 0.1))
    object_count = rng.integers(1, 4) if scale > 0.6 else rng.integers(2, 8)
    for proximity in np.sort(rng.uniform(0.12, 0.9, object_count)):
        base = (rng.uniform(0.05, 0.95) * width, (camera.horizon + (1 - camera.horizon) * proximity) * height)
        object_height = max(8.0, height * scale * rng.uniform(0.7, 1.2) * (proximity + 0.3))
        if cutouts and rng.random() < 0.62:
            cutout = cutouts[int(rng.integers(len(cutouts)))]
            object_height *= min(1.0, (cutout.shape[0] / cutout.shape[1]) ** 0.5)
            resized = _resize_cutout(rng, cutout, object_height)
            silhouette = np.ascontiguousarray(resized[..., 3])
            projected = project_silhouette(resized, base, object_height, size)
            alpha = np.clip(1.5 * projected[..., 3] - 0.5, 0, 1)  # The outermost pixels contain the old background.
            image = alpha_blend(image, _augment_cutout_colours(rng, projected[..., :3]), np.minimum(4 * alpha, 1))
        else:
            silhouette = sample_silhouette(rng)
            alpha = project_silhouette(silhouette, base, object_height, size)
            if rng.random() < 0.6:
                image = alpha_blend(image, _shade_silhouette(rng, alpha, camera), np.minimum(4 * alpha, 1))
        layer_alpha = np.maximum(layer_alpha, alpha)
        occlusion = np.maximum(occlusion, project_object_shadow(rng, silhouette, base, object_height, size, camera))
    return ObjectLayer(image, layer_alpha, occlusion)
