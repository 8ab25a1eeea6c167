"""Send H.264 to an RTMP server, or over SRT."""

from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from unshade.core.urls import Url
from unshade.errors import ConfigError
from unshade.runtime.live.credentials import SecurityOptions
from unshade.runtime.live.sinks.appsrc import FIXED_SIZE_FILTER
from unshade.runtime.live.sinks.base import Sink
from unshade.runtime.live.sinks.h264 import find_encoder
from unshade.runtime.live.sinks.pipeline import PipelineSink
from unshade.runtime.live.sinks.restarting import RestartingSink
from unshade.runtime.live.srt import build_srt_uri, configure_srt_element
from unshade.runtime.live.urls import redact_address

RTMP_TRANSPORT = "flvmux streamable=true ! rtmp2sink name=output sync=false"
SRT_TRANSPORT = "mpegtsmux alignment=7 ! srtsink name=output sync=false wait-for-connection={}"
NETWORK_QUEUE_SIZE = 8
"""It holds the frames that arrive while a connection is being made."""


class NetworkSink(RestartingSink):
    """Reconnects without limit.

    Args:
        url: An rtmp://, rtmps:// or srt:// URL.
        security: Whether an SRT listener beyond loopback may have no passphrase.

    Raises:
        ConfigError: If `url` is incomplete, or a required passphrase is missing.
        MissingDependencyError: If no H.264 encoder works, or an element is not installed.
    """

    def __init__(self, url: Url, security: SecurityOptions) -> None:
        super().__init__(redact_address(url.address))
        self._configure_output: Callable[[Any], None]
        if url.address.startswith("srt://"):
            uri = build_srt_uri(url, security)
            self._transport = SRT_TRANSPORT.format("mode=listener" not in uri)
            self._configure_output = partial(configure_srt_element, uri=uri)
        else:
            parts = urlsplit(url.address)
            if not parts.hostname or "/" not in parts.path.strip("/"):
                raise ConfigError(f"{self.name}: expected rtmp://HOST[:PORT]/APPLICATION/KEY")
            self._transport = RTMP_TRANSPORT
            self._configure_output = partial(_configure_rtmp_element, url=url)
        self.encoder = find_encoder().label
        self._open_pipeline()  # Detect a missing plugin before the first frame.

    def _open_pipeline(self) -> Sink:
        encoder = find_encoder()
        description = f"{FIXED_SIZE_FILTER} ! {encoder.description} ! h264parse config-interval=-1 ! {self._transport}"
        sink = PipelineSink(self.name, description, queue_size=NETWORK_QUEUE_SIZE, output_format=encoder.input_format)
        self._configure_output(sink.pipeline.get_by_name("output"))
        return sink


def _configure_rtmp_element(element: Any, url: Url) -> None:
    element.set_property("location", url.address)
    if url.user:
        element.set_property("username", url.user)
        element.set_property("password", url.password)
