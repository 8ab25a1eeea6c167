"""The papers' models, exported by this Python and run live by one that has GStreamer and no torch.

UNSHADE_TEST_LIVE_PYTHON selects that Python. The default is the one that `make live` sets up.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import unshade
from unshade.evaluation.metrics import compute_psnr

from support.media import decode_frames, make_shadow_image, make_video, to_rgb
from support.tiny_models import make_shadow_mask

LIVE_PYTHON = os.environ.get("UNSHADE_TEST_LIVE_PYTHON", Path(__file__).parents[2] / ".venvs/live/bin/python")
UNSHADE_COMMAND = [LIVE_PYTHON, "-m", "unshade"]


def run_command(*command, **environment):
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize("mode", ["scaled", "tiled"])
@pytest.mark.parametrize("name", ["pf-mf", "shadowformerpp"])
def test_exported_model_runs_in_element_and_live_session(export_tiny_model, tmp_path, monkeypatch, name, mode):
    monkeypatch.chdir(tmp_path)
    input_image = make_shadow_image()
    properties = [f"model={export_tiny_model(name, 'fp32')}", f"mode={mode}"]
    mask = None
    if name == "shadowformerpp":
        mask = make_shadow_mask()
        Image.fromarray(mask).save("mask.png")
        properties.append("mask=mask.png")
    expected = unshade.Remover(export_tiny_model(name), mode=mode).remove(input_image, mask=mask)
    assert compute_psnr(input_image, expected) < 35

    Image.fromarray(input_image).save("in.png")
    upstream = ["filesrc", "location=in.png", "!", "pngdec", "!"]
    downstream = ["!", "pngenc", "!", "filesink", "location=out.png"]
    plugin_directory = run_command(*UNSHADE_COMMAND, "plugin-path")
    run_command("gst-launch-1.0", *upstream, "unshade", *properties, *downstream, GST_PLUGIN_PATH=plugin_directory)
    assert compute_psnr(np.asarray(Image.open("out.png")), expected) > 45

    clip_path = make_video(tmp_path / "in.mp4", frames=4, rate=5)
    options = [f"--{assignment}" for assignment in properties]
    run_command(*UNSHADE_COMMAND, "live", clip_path, "--to", "out.mkv", "--report", "r.json", *options)
    report = json.loads(Path("r.json").read_text())
    assert report["target_fps"] == 47
    assert report["meets_target"] == (report["capacity_fps"] >= 47)
    assert report["mode"] == mode
    first_frame = to_rgb(decode_frames(tmp_path / "out.mkv")[0]).astype(int)
    assert np.abs(first_frame - expected).mean() < np.abs(first_frame - input_image).mean()
