"""The window sink, on a virtual X display."""

import os
import subprocess

import numpy as np
from PIL import ImageGrab
from sessions import LIVE_COMMAND

from unshade.benchmarks.live import wait_until

from support.media import decode_frames, make_video, to_rgb
from support.processes import start_process


def test_window_shows_input_output_and_status(tmp_path):
    source = make_video(tmp_path / "in.mp4", 1, size=(640, 360))
    static_source = f"filesrc location={source} ! decodebin ! imagefreeze ! video/x-raw,framerate=5/1"
    with start_process(
        "Xvfb", "-noreset", "-displayfd", 1, "-screen", 0, "640x360x24", stdout=subprocess.PIPE
    ) as x_server:
        display = f":{x_server.stdout.readline().strip()}"
        with start_process(*LIVE_COMMAND, static_source, env=os.environ | {"DISPLAY": display}):
            wait_until(lambda: np.asarray(ImageGrab.grab(xdisplay=display))[:60].min(2).max() > 240)  # White text.
            screenshot = np.asarray(ImageGrab.grab(xdisplay=display), int)
    difference = (screenshot - to_rgb(decode_frames(source)[0]))[70:300]
    assert np.abs(difference[:, :316]).mean() < 4
    assert difference[:, 324:].mean() > 10
