"""The scaled and tiled modes, and masks, with backends whose results are known exactly."""

import gc
import math
import weakref

import av
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

import unshade
from unshade.core.frame import Frame, get_yuv_encoding
from unshade.core.model_info import ModelInfo
from unshade.media.image_io import read_rgb
from unshade.runtime.backends import Backend
from unshade.runtime.stream import Stream

from support.media import decode_frames, make_shadow_image, make_video, to_rgb
from support.tiny_models import make_shadow_mask

LENGTHS = st.integers(1, 200)
STRIPE_WIDTH = 13
FRAME_COUNT = 12


class FunctionBackend(Backend):
    """A model whose log gain is `compute_gain(images, masks)`."""

    name = "function"

    def __init__(self, compute_gain, *, needs_mask=False):
        self.info = ModelInfo("function", 64 * 64, 16, side=64, tile_overlap=16, batches=True, needs_mask=needs_mask)
        self.compute_gain = compute_gain
        self.max_input_size = 0
        self.received_masks = []

    def run(self, images, masks=None):
        self.max_input_size = max(self.max_input_size, images.size)
        self.received_masks.append(masks)
        gain = np.broadcast_to(self.compute_gain(images, masks), images.shape).astype(np.float32)
        return gain, gain[:, :1]


@pytest.fixture
def masked_backend(monkeypatch):
    """The backend of every `Remover`. It doubles the brightness inside its mask."""
    backend = FunctionBackend(lambda images, masks: masks * 0.69, needs_mask=True)
    monkeypatch.setattr("unshade.runtime.remover.open_backend", lambda *_: backend)
    return backend


def make_stripe_mask(index):
    return (np.arange(160) // STRIPE_WIDTH == index)[None].repeat(96, 0)


def find_stripe_index(image):
    """Return the index of the brightest vertical stripe in an (h, w) image of any width."""
    centres = (np.arange(FRAME_COUNT) + 0.5) * STRIPE_WIDTH * image.shape[1] / 160
    return int(image.mean(0)[centres.astype(int)].argmax())


def write_stripe_masks(directory, source_type):
    """Write stripe N as frame N's mask, and return the path to pass. A single image is stripe 5."""
    images = [Image.fromarray(make_stripe_mask(index)) for index in range(FRAME_COUNT)]
    directory.mkdir()
    if source_type == "video":
        with av.open(directory / "masks.mkv", "w") as container:
            stream = container.add_stream("ffv1", 25, width=160, height=96, pix_fmt="gray")
            for frame in [*map(av.VideoFrame.from_image, images), None]:
                container.mux(stream.encode(frame))
        return directory / "masks.mkv"
    for index, image in enumerate(images):
        image.save(directory / f"{index}.png")
    return directory / "5.png" if source_type == "image" else directory


@given(LENGTHS, LENGTHS, st.sampled_from([1, 2]), st.integers(0, 3), st.sampled_from(["scaled", "tiled"]))
def test_zero_gain_leaves_frame_unchanged(width, height, subsampling, quarter_turns, mode):
    rng = np.random.default_rng(0)
    chroma_shape = (math.ceil(height / subsampling), math.ceil(width / subsampling))
    planes = [rng.integers(0, 256, shape, np.uint8) for shape in ((height, width), chroma_shape, chroma_shape)]
    frame = Frame(tuple(plane.copy() for plane in planes), get_yuv_encoding("bt709", full_range=False), quarter_turns)
    Stream(FunctionBackend(lambda images, masks: 0), mode=mode).process_in_place(frame)
    assert all(map(np.array_equal, frame.planes, planes))


@given(LENGTHS, LENGTHS)
@example(66, 115)
def test_tiling_preserves_pixel_positions(width, height):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    inverting_backend = FunctionBackend(lambda tiles, masks: np.log((1.02 - tiles) / (tiles + 0.02)))
    assert np.array_equal(Stream(inverting_backend, mode="tiled").process(image), 255 - image)


def test_tiles_are_feathered_and_run_in_bounded_batches():
    ramp = np.add.outer(np.arange(300), np.arange(4000) / 10)[..., None].repeat(3, 2) * 30 + 8000
    backend = FunctionBackend(lambda tiles, masks: tiles.mean((1, 2, 3), keepdims=True) * 3 - 0.5)
    gain = np.log(Stream(backend, mode="tiled").process(ramp.astype(np.uint16)) / ramp)
    gain_step_between_tiles = 3 * 48 * 30 / 65535
    assert np.abs(np.diff(gain, axis=0)).max() < gain_step_between_tiles / 10
    assert np.abs(np.diff(gain, axis=1)).max() < gain_step_between_tiles / 100 + 3e-4
    assert backend.max_input_size <= 3 * 4 * 224**2


@pytest.mark.parametrize(
    ("source_type", "expected_indices"), [("image", [5, 5, 5]), ("directory", [9, 10, 11]), ("video", [9, 10, 11])]
)
@pytest.mark.parametrize(("mode", "rotation"), [("tiled", 0), ("scaled", 90)])
def test_each_frame_of_trimmed_clip_uses_its_mask(
    run_cli, masked_backend, tmp_path, source_type, expected_indices, mode, rotation
):
    source = make_video(tmp_path / "in.mp4", frames=FRAME_COUNT, rotation=rotation)
    mask_path = write_stripe_masks(tmp_path / "masks", source_type)
    run_cli("remove", source, tmp_path / "out.mp4", "--mask", mask_path, "--mode", mode, "--start", 0.36, "--matte")
    output_indices = [find_stripe_index(to_rgb(frame).mean(2)) for frame in decode_frames(tmp_path / "out.mp4")]
    if mode == "tiled":
        assert output_indices == expected_indices
    else:
        # The temporal filter blends later mattes with earlier ones, so those frames are checked at the network's input.
        assert output_indices[0] == expected_indices[0]
        assert [find_stripe_index(masks[0, 0]) for masks in masked_backend.received_masks] == expected_indices


@pytest.mark.usefixtures("masked_backend")
def test_masks_are_matched_by_stem_and_missing_masks_are_reported(run_cli, run_failing_cli, tmp_path):
    image = make_shadow_image()
    mask = make_shadow_mask()
    for name, pixels in (("in/sub/a.png", image), ("masks/sub/a.bmp", mask), ("in/b.png", image)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name)
    command = ["remove", tmp_path / "in", tmp_path / "out"]
    assert run_failing_cli(*command).endswith("needs a shadow mask; pass --mask")
    assert "b.png: has no mask" in run_cli(*command, "--mask", tmp_path / "masks", code=1).err
    assert np.array_equal(read_rgb(tmp_path / "out/sub/a.png"), unshade.Remover().remove(image, mask=mask))
    video = make_video(tmp_path / "in.mp4")
    assert " 1 mask" in run_failing_cli("remove", video, tmp_path / "out.mp4", "--mask", tmp_path / "masks/sub")


@pytest.mark.usefixtures("masked_backend")
@pytest.mark.parametrize(
    ("mask", "message"),
    [(None, "needs a shadow mask"), (np.ones((160, 96), bool), "not the shape"), (np.ones(5), r"got \(5,\)")],
)
def test_missing_or_misshapen_mask_raises_config_error(mask, message):
    with pytest.raises(unshade.ConfigError, match=message):
        unshade.Remover().remove(make_shadow_image(), mask=mask)


def test_unused_mask_raises_config_error(remover):
    with pytest.raises(unshade.ConfigError, match="takes no mask"):
        remover.remove(make_shadow_image(), mask=make_shadow_mask())


@pytest.mark.parametrize("mode", ["scaled", "tiled"])
def test_stream_retains_no_frame_and_has_no_reference_cycle(mode):
    backend = FunctionBackend(lambda images, masks: 0.1)
    stream = Stream(backend, mode=mode)
    backend_reference = weakref.ref(backend)
    gc.disable()
    try:
        frame_reference = weakref.ref(stream.process(np.full((90, 80), 99, np.uint8), "gray"))
        assert frame_reference() is None
        del stream, backend
        assert backend_reference() is None
    finally:
        gc.enable()
