"""The sd_notify protocol, for a systemd unit with `Type=notify` and `WatchdogSec`."""

import os
import socket
from contextlib import suppress


def notify_systemd(message: str) -> None:
    """Send a notification without blocking. It does nothing outside such a unit.

    Args:
        message: Lines such as `READY=1`.
    """
    if path := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
            client.sendto(message.encode(), socket.MSG_DONTWAIT, f"\0{path[1:]}" if path[0] == "@" else path)
