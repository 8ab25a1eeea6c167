"""How a correction affects what a robot computes next: edges, optical flow and feature matches.

Each metric is measured on the result, and under the prefix "input_" on the uncorrected image.
"""

import math
from collections import defaultdict
from statistics import fmean

import cv2
import numpy as np

from unshade.core.image_ops import dilate_mask, resize_bicubic, to_uint8
from unshade.core.types import BoolMask, UInt8Array
from unshade.data.triplets import Triplet
from unshade.evaluation.scenes import CLIP_SIZE, NOISE_SIGMA, render_person_shadow, render_road
from unshade.runtime.remover import Remover

ROAD_COUNT = 12
CANNY_THRESHOLDS = (50, 150)
EDGE_TOLERANCE = 5
"""An edge is found if a detection lies within a disc of this diameter, in pixels."""
FLOW_FRAME_COUNT = 5
PAN_PIXELS_PER_FRAME = 2
SHADOW_PIXELS_PER_FRAME = 6
FEATURE_COUNT = 1000
MAX_MATCH_DISTANCE = 4
"""A feature match is correct if its two keypoints are less than this many pixels apart."""


def _to_luma(image: UInt8Array) -> UInt8Array:
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))


def _detect_edges(image: UInt8Array) -> BoolMask:
    return np.asarray(cv2.Canny(cv2.GaussianBlur(_to_luma(image), (0, 0), 1.0), *CANNY_THRESHOLDS) > 0)


def measure_road_edges(remover: Remover) -> dict[str, float]:
    """Detect edges on synthetic roads with known markings.

    Args:
        remover: A model that needs no mask.

    Returns:
        The percentage of the shadows' outlines that is detected as an edge, and the percentage of the shaded paint's
        edges that is still detected. Both are pooled over `ROAD_COUNT` roads.
    """
    detections = defaultdict(list)
    for seed in range(ROAD_COUNT):
        image, target, shadow_mask, paint_mask = render_road(seed)
        true_edges = _detect_edges(target)
        shadow_outline = shadow_mask & dilate_mask(~shadow_mask, 3) & ~dilate_mask(true_edges, 2 * EDGE_TOLERANCE - 1)
        paint_edges = true_edges & dilate_mask(paint_mask, EDGE_TOLERANCE) & shadow_mask
        for prefix, candidate in (("input_", image), ("", remover.remove(image))):
            is_detected = dilate_mask(_detect_edges(candidate), EDGE_TOLERANCE)
            detections[f"{prefix}false_edge_percent"].append(is_detected[shadow_outline])
            detections[f"{prefix}paint_edge_percent"].append(is_detected[paint_edges])
    return {name: 100 * float(np.concatenate(values).mean()) for name, values in sorted(detections.items())}


def measure_flow_error(remover: Remover, triplet: Triplet) -> dict[str, float]:
    """Estimate the optical flow of a panning camera, while a shadow moves the other way.

    Args:
        remover: A model that needs no mask. It runs as a live stream.
        triplet: Its target is the scene.

    Returns:
        The mean endpoint error in pixels, in and around the shadow. The prefix "target_" is for frames with no shadow.
    """
    width, height = CLIP_SIZE
    scene = resize_bicubic(triplet.target, (width + FLOW_FRAME_COUNT * PAN_PIXELS_PER_FRAME, height))
    rng = np.random.default_rng(0)
    stream = remover.stream()
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    errors = defaultdict(list)
    previous_lumas: dict[str, UInt8Array] = {}
    for frame_index in range(FLOW_FRAME_COUNT):
        target = scene[:, frame_index * PAN_PIXELS_PER_FRAME :][:, :width]
        image, mask = render_person_shadow(target, 0.3 + frame_index * SHADOW_PIXELS_PER_FRAME / width)
        noise = rng.normal(0, NOISE_SIGMA, image.shape)
        frame = to_uint8(image + noise)
        frames = {"input_": frame, "": stream.process(frame), "target_": to_uint8(target + noise)}
        lumas = {prefix: _to_luma(pixels) for prefix, pixels in frames.items()}
        for prefix, previous_luma in previous_lumas.items():
            flow = estimator.calc(previous_luma, lumas[prefix], None)  # type: ignore[call-overload]
            distances = np.hypot(flow[..., 0] + PAN_PIXELS_PER_FRAME, flow[..., 1])
            errors[f"{prefix}flow_error"].append(float(distances[dilate_mask(mask, 17)].mean()))
        previous_lumas = lumas
    return {name: fmean(values) for name, values in errors.items()}


def count_feature_matches(remover: Remover, triplet: Triplet) -> dict[str, float]:
    """Match ORB and SIFT features with those of the shadow-free target.

    Args:
        remover: A model that needs no mask.
        triplet: The input and its target.

    Returns:
        The number of correct matches for each detector.
    """
    images_by_prefix = {"input_": triplet.input, "": remover.remove(triplet.input)}
    match_counts: dict[str, float] = {}
    for name, detector, norm in (
        ("orb", cv2.ORB.create(FEATURE_COUNT), cv2.NORM_HAMMING),
        ("sift", cv2.SIFT.create(FEATURE_COUNT), cv2.NORM_L2),
    ):
        matcher = cv2.BFMatcher(norm, crossCheck=True)
        target_luma = _to_luma(triplet.target)
        target_points, target_descriptors = detector.detectAndCompute(target_luma, None)
        for prefix, image in images_by_prefix.items():
            points, descriptors = detector.detectAndCompute(_to_luma(image), None)
            matches = matcher.match(descriptors, target_descriptors) if points and target_points else ()
            distances = [math.dist(points[match.queryIdx].pt, target_points[match.trainIdx].pt) for match in matches]
            correct_distances = [distance for distance in distances if distance < MAX_MATCH_DISTANCE]
            match_counts[f"{prefix}{name}_matches"] = len(correct_distances)
    return match_counts
