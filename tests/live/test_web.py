"""The web preview."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from sessions import make_test_source, send_request, start_session

from support.media import compute_psnr_gain, make_video
from support.processes import LOOPBACK_ONLY


@pytest.fixture
def static_source(tmp_path):
    return f"filesrc location={make_video(tmp_path / 'in.mp4', 1, rate=5)} ! decodebin ! imagefreeze"


def test_preview_has_input_beside_result(remover, static_source):
    with start_session(remover.stream(), static_source, "web://:0") as session:
        assert session.sinks[0].name.startswith("http://127.0.0.1:")
        jpeg = send_request(session.sinks[0].name, "/sources/cam0/frame.jpg")[1]
    before, after = np.hsplit(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB), 2)
    assert abs(compute_psnr_gain(before)) < 1
    assert compute_psnr_gain(after) > 6


def test_only_valid_requests_from_own_page_are_served(remover):
    stream = remover.stream()
    with start_session(stream, make_test_source(fps=2), "web://:0") as session:
        url = session.sinks[0].name

        def put_strength(body, **headers):
            return send_request(url, "/sources/cam0/strength", method="PUT", body=body, headers=headers)[0]

        for headers in ({"Host": "other.test"}, {"Origin": "http://other.test"}, {"Sec-Fetch-Site": "same-site"}):
            assert put_strength("0", **headers) == 403
            assert send_request(url, "/sources/cam0/frame.jpg", headers=headers)[0] == 403
        assert [put_strength(body) for body in ("nan", "3", "", "high", "1" * 100)] == [400] * 5
        assert send_request(url, "/sources/cam0/strength")[0] == 405
        assert stream.strength == 1
        assert put_strength("0.25") == 204
        assert stream.strength == 0.25


def test_preview_with_password_requires_login(remover, monkeypatch):
    monkeypatch.setenv("UNSHADE_SERVER_PASSWORD", "letmein")
    with start_session(remover.stream(), make_test_source(fps=2), "web://:0") as session:
        statuses = [
            send_request(
                session.sinks[0].name, "/sources", headers={"Authorization": b"Basic " + base64.b64encode(login)}
            )[0]
            for login in (b"", b"viewer:wrong", b"viewer:letmein")
        ]
    assert statuses == [401, 401, 200]


def test_page_works_in_browser_and_other_site_cannot_use_it(static_source, tmp_path):
    script = Path(__file__).with_name("browser_user.py")
    command = [*LOOPBACK_ONLY, sys.executable, script, static_source, tmp_path / "page.png"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    observations = json.loads(result.stdout)
    assert "the target of 47 FPS" in observations["text"]
    assert "FPS; latency p50" in observations["text"]
    assert observations["difference_at_full_strength"] > 3 * observations["difference_at_zero_strength"]
    assert observations["other_site"] == {"read": "blocked", "image": "blocked", "put": "blocked"}
    assert observations["strength_after_other_site"] == 0
