"""Correct PQ video through an HLG copy.

PQ's code values have too little contrast for an SDR model to detect shadows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import av
import numpy as np

from unshade.core.frame import Frame, get_rgb_encoding, get_yuv_encoding
from unshade.core.types import FloatArray, UIntArray
from unshade.media.av_frames import get_bit_depth, get_colour_matrix, wrap_av_frame

PQ_TRANSFER = 16
HLG_PEAK_NITS = 1000
HLG_SYSTEM_GAMMA = 1.2
MAX_SAMPLE = 65535
NEUTRAL_CHROMA = 32768
SLOPE_LIMITS = (0.5, 2.5)


def _convert_pq_to_hlg(signal: FloatArray) -> FloatArray:
    """Apply BT.2100's PQ EOTF and its inverse HLG EOTF to greys from 0 to 1. The result exceeds 1 above the peak."""
    root = signal ** (1 / 78.84375)
    nits = 10000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    scene = (nits / HLG_PEAK_NITS) ** (1 / HLG_SYSTEM_GAMMA)
    highlights = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), highlights)


@cache
def _build_tables(bits: int, black: float, span: float) -> tuple[UIntArray, FloatArray, FloatArray]:
    """Return tables from PQ samples to 16-bit HLG, and from that back to PQ samples and to the curve's slope."""
    grid = np.linspace(0, 1, 4096, dtype=np.float32)
    curve = _convert_pq_to_hlg(grid)
    to_hlg = np.interp((np.arange(2**bits) - black) / span, grid, curve).clip(0, 1) * MAX_SAMPLE
    to_pq = np.interp(np.linspace(0, 1, MAX_SAMPLE + 1), curve, grid)
    slopes = np.interp(to_pq, grid, np.gradient(curve, grid)).clip(*SLOPE_LIMITS)
    return to_hlg.round().astype(np.uint16), (black + span * to_pq).astype(np.float32), slopes.astype(np.float32)


@contextmanager
def open_hlg_frame(frame: av.VideoFrame, quarter_turns: int, *, is_matte: bool = False) -> Iterator[Frame]:
    """Yield a 16-bit HLG copy of a PQ frame, and add the changes in the copy to the frame when the block ends.

    Samples that do not change stay exact, including highlights above HLG's peak.

    Args:
        frame: a writable, plain planar frame.
        quarter_turns: the anticlockwise quarter turns that make it upright.
        is_matte: whether the block replaces the copy with a matte, which is stored without the PQ curve.
    """
    pq_frame = wrap_av_frame(frame, quarter_turns)
    bits = get_bit_depth(frame.format)
    black = pq_frame.encoding.black
    span = float(pq_frame.encoding.from_rgb[0].sum())
    to_hlg, to_pq, slopes = _build_tables(bits, float(black[0]), span)
    if frame.format.is_rgb:
        encoding = get_rgb_encoding(16)
        curved_count = 3
    else:
        encoding = get_yuv_encoding(get_colour_matrix(frame), full_range=True, bits=16, planes=len(pq_frame.planes))
        curved_count = 1
    old_planes = [to_hlg.take(plane, mode="clip") for plane in pq_frame.planes[:curved_count]]
    # Colour differences scale with the curve's slope at their pixel's luma.
    chroma_rows = slice(None, None, 4 // frame.format.chroma_height(4))
    chroma_columns = slice(None, None, 4 // frame.format.chroma_width(4))
    chroma_unit = MAX_SAMPLE / 2**bits
    old_scale = chroma_unit * slopes.take(old_planes[0][chroma_rows, chroma_columns])
    for plane in pq_frame.planes[curved_count:]:
        old_planes.append(((plane - black[-1]) * old_scale + NEUTRAL_CHROMA).clip(0, MAX_SAMPLE).astype(np.uint16))
    new_planes = [plane.copy() for plane in old_planes]
    yield Frame(tuple(new_planes), encoding, quarter_turns)
    new_scale = chroma_unit * slopes.take(new_planes[0][chroma_rows, chroma_columns])
    neutral = np.float32(NEUTRAL_CHROMA)
    for index, (plane, old, new) in enumerate(zip(pq_frame.planes, old_planes, new_planes, strict=True)):
        if is_matte:
            change = black[index] - plane + (new * (span / MAX_SAMPLE) if index < curved_count else 0)
        elif index < curved_count:
            change = to_pq.take(new) - to_pq.take(old)
        else:
            change = (new - neutral) / new_scale - (old - neutral) / old_scale
        plane[:] = np.rint(plane + change).clip(0, 2**bits - 1)
