"""The `unshade` GStreamer element. `unshade.runtime.live.plugin` makes it loadable."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from unshade.runtime.backends import NAMES
from unshade.runtime.live.buffers import SUPPORTED_CAPS
from unshade.runtime.live.element_worker import ElementWorker
from unshade.runtime.live.gst import GObject, Gst, GstBase, post_error
from unshade.runtime.masked_stream import create_masked_stream
from unshade.runtime.remover import Remover
from unshade.runtime.stream import MAX_STRENGTH, MODES

_remover_cache: WeakValueDictionary[tuple[object, ...], Remover] = WeakValueDictionary()
"""The loaded models by (model, backend, threads, mode), so that the elements of one process load each only once."""

MUTABLE_READY = GObject.ParamFlags.READWRITE | Gst.PARAM_MUTABLE_READY
MUTABLE_PLAYING = GObject.ParamFlags.READWRITE | Gst.PARAM_MUTABLE_PLAYING
PROPERTIES: dict[str, tuple[Any, ...]] = {
    "model": (str, "Model", "swift, or an exported .onnx file", "swift", MUTABLE_READY),
    "backend": (str, "Backend", " or ".join(NAMES), "auto", MUTABLE_READY),
    "mode": (str, "Mode", " or ".join(MODES), "scaled", MUTABLE_READY),
    "mask": (str, "Mask", "An image, directory or video, for a model that needs masks", "", MUTABLE_READY),
    "region": (str, "Region", "Correct only this area: X,Y,W,H or a mask's path", "", MUTABLE_READY),
    "exclude": (str, "Exclude", "Leave this area unchanged: X,Y,W,H or a mask's path", "", MUTABLE_READY),
    "threads": (int, "Threads", "CPU threads for the model; 0 is one a core, up to 4", 0, 256, 0, MUTABLE_READY),
    "in-flight": (bool, "In flight", "Correct several frames at once if the source is fast", True, MUTABLE_READY),
    "matte": (bool, "Matte", "Output the shadow matte instead: white is shadow", False, MUTABLE_PLAYING),
    "strength": (
        float,
        "Strength",
        "0 changes nothing; 1 is the full correction",
        0,
        MAX_STRENGTH,
        1,
        MUTABLE_PLAYING,
    ),
    "statistics": (
        str,
        "Statistics",
        "FPS and latency as JSON; notified each second",
        "{}",
        GObject.ParamFlags.READABLE,
    ),
}
"""PyGObject's property specifications: (type, nickname, description, [minimum, maximum,] default, flags)."""


class UnshadeElement(GstBase.BaseTransform):  # type: ignore[misc]
    """A filter that removes the shadows from every buffer."""

    __gtype_name__ = "GstUnshade"
    __gstmetadata__ = ("Unshade", "Filter/Effect/Video", "Removes shadows, with no mask", "The Unshade project")
    __gsttemplates__ = tuple(
        Gst.PadTemplate.new(name, direction, Gst.PadPresence.ALWAYS, Gst.Caps.from_string(SUPPORTED_CAPS))
        for name, direction in (("sink", Gst.PadDirection.SINK), ("src", Gst.PadDirection.SRC))
    )
    __gproperties__ = PROPERTIES

    def __init__(self) -> None:
        super().__init__()
        self._properties: dict[str, Any] = {name: spec[-2] for name, spec in PROPERTIES.items()}
        self._worker: ElementWorker | None = None
        self._last_notify_time = 0.0
        for pad in (self.sinkpad, self.srcpad):  # PyGObject rejects `do_query`, since two base classes have it.
            pad.set_query_function_full(lambda pad, element, query: element._answer_query(pad.direction, query))

    def do_get_property(self, spec: Any) -> Any:
        if spec.name == "statistics":
            return json.dumps(self._worker.build_report() if self._worker else {})
        return self._properties[spec.name]

    def do_set_property(self, spec: Any, value: Any) -> None:
        self._properties[spec.name] = value

    def do_start(self) -> bool:
        properties = self._properties
        mask_path = Path(properties["mask"]) if properties["mask"] else None
        arguments = (properties["model"], properties["backend"], properties["threads"] or None, properties["mode"])
        try:
            self._remover = _remover_cache.get(arguments) or Remover(*arguments)
            _remover_cache[arguments] = self._remover
            stream = create_masked_stream(
                self._remover, 1.0, mask_path, region=properties["region"], exclude=properties["exclude"]
            )
            self._worker = ElementWorker(self, stream, allow_in_flight=properties["in-flight"])
        except Exception as error:
            post_error(self, error)
            return False
        return True

    def do_stop(self) -> bool:
        if self._worker:
            with suppress(Exception):  # Nothing waits for these frames any longer.
                self._worker.drain()
        return True

    def do_set_caps(self, input_caps: Any, output_caps: Any) -> bool:
        assert self._worker is not None
        try:
            self._worker.set_caps(input_caps)
        except Exception as error:
            post_error(self, error)
            return False
        return True

    def do_sink_event(self, event: Any) -> bool:
        if Gst.EventType.get_flags(event.type) & Gst.EventTypeFlags.SERIALIZED and not self._drain_frames():
            return False
        return bool(GstBase.BaseTransform.do_sink_event(self, event))

    def _answer_query(self, direction: Any, query: Any) -> bool:
        is_serialised = Gst.QueryType.get_flags(query.type) & Gst.QueryTypeFlags.SERIALIZED
        if direction == Gst.PadDirection.SINK and is_serialised and not self._drain_frames():
            return False
        if not GstBase.BaseTransform.do_query(self, direction, query):
            return False
        if query.type == Gst.QueryType.LATENCY and self._worker:
            is_live, minimum, maximum = query.parse_latency()
            if maximum != Gst.CLOCK_TIME_NONE:
                maximum += self._worker.latency_ns
            query.set_latency(is_live, minimum + self._worker.latency_ns, maximum)
        return True

    def do_transform_ip(self, buffer: Any) -> Any:
        assert self._worker is not None
        try:
            self._worker.stream.strength = self._properties["strength"]
            flow = self._worker.process_buffer(buffer, show_matte=self._properties["matte"])
        except Exception as error:  # PyGObject would print it, and push the unprocessed frame downstream.
            post_error(self, error)
            return Gst.FlowReturn.ERROR
        if time.monotonic() - self._last_notify_time >= 1:
            self._last_notify_time = time.monotonic()
            self.notify("statistics")
        return flow

    def _drain_frames(self) -> bool:
        """Keep an event or query behind the frames in flight. Return False if one of them failed."""
        try:
            if self._worker:
                self._worker.drain()
        except Exception as error:
            post_error(self, error)
            return False
        return True
