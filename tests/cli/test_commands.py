"""The command line as installed: start-up imports, the wheel, the documented example and `doctor`."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from unshade.media.image_io import read_rgb
from unshade.runtime.bundled_models import BUNDLED_DIRECTORY

from support.media import compute_psnr_gain, make_shadow_image

ROOT = Path(__file__).parents[2]


def run_cli_without_modules(modules, *arguments, **settings):
    script = f"import sys; sys.modules.update(dict.fromkeys({modules!r})); import unshade.__main__"
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, **settings)


@pytest.mark.parametrize("command", [[], ["remove"], ["train"]])
def test_help_loads_no_heavy_library(command):
    result = run_cli_without_modules(["numpy", "cv2", "av", "onnxruntime", "torch"], *command, "--help")
    assert result.returncode == 0, result.stderr
    assert "Usage: unshade" in result.stdout


def test_missing_extra_error_names_requirement(tmp_path):
    result = run_cli_without_modules(["onnx", "torch"], "export", "swift", tmp_path / "model.onnx")
    assert result.returncode == 1
    assert result.stderr.endswith("pip install '.[train]'\n")


def test_wheel_works_outside_checkout_without_torch(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {"unshade/runtime/bundled/swift.onnx", "unshade/runtime/bundled/swift.safetensors"} <= set(
            wheel.namelist()
        )
        wheel.extractall(tmp_path / "site")
    Image.fromarray(make_shadow_image()).save(tmp_path / "in.png")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    result = run_cli_without_modules(
        ["torch", "onnx", "safetensors"], "remove", "in.png", "out.png", cwd=tmp_path, env=environment
    )
    assert result.returncode == 0, result.stderr
    assert compute_psnr_gain(read_rgb(tmp_path / "out.png")) > 6


def test_bundled_files_are_small_and_contain_no_local_path():
    contents = b"".join(path.read_bytes() for path in BUNDLED_DIRECTORY.iterdir())
    assert len(contents) <= 55_000_000
    assert b"site-packages" not in contents


def test_python_example_in_docs_runs(capsys):
    exec((ROOT / "docs" / "python.md").read_text().split("```python")[1].split("```")[0], {})
    assert "p99" in capsys.readouterr().out


def test_doctor_runs_the_model(run_cli):
    lines = run_cli("doctor").out.splitlines()
    assert [line.split()[:2] for line in lines if "swift" in line] == [["ok", "model"]]
