"""The GStreamer plugin loader and the `live` report that 0.6.0 wrote."""

import runpy
import sys

from support.stored_files import FIXTURES, assert_keeps_keys, read_json


def test_cached_plugin_loader_imports_element(tmp_path):
    template = (FIXTURES / "plugin/unshade_element.py.template").read_text()
    loader_path = tmp_path / "unshade_element.py"
    loader_path.write_text(template.format(version=sys.version_info[:2], folders=[]))
    loader = runpy.run_path(str(loader_path))
    _, _, element_class = loader["__gstelementfactory__"]
    assert issubclass(element_class, loader["Gst"].Element)
    assert element_class.__gtype__.name == "GstUnshade"


def test_live_report_keeps_keys(run_cli, tmp_path):
    source = "videotestsrc is-live=true num-buffers=5 ! video/x-raw,format=I420,width=64,height=48,framerate=30/1"
    model = FIXTURES / "onnx/version-2.onnx"
    run_cli("live", source, "--to", "null", "--model", model, "--report", tmp_path / "report.json")
    assert_keeps_keys(read_json(tmp_path / "report.json"), read_json(FIXTURES / "reports/live.json"))
