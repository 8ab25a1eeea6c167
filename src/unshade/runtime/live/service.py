"""Run the sessions of several sources in one process, with their status, metrics and watchdog."""

import ctypes
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

from unshade.errors import LiveError, UnshadeError
from unshade.runtime.constants import TARGET_FPS
from unshade.runtime.live.report_totals import combine_reports
from unshade.runtime.live.reports import ServiceReport
from unshade.runtime.live.session import LiveSession
from unshade.runtime.live.systemd import notify_systemd

logger = logging.getLogger(__name__)

STATUS_INTERVAL_SECONDS = 0.5
POLL_INTERVAL_SECONDS = 0.05
TRIM_INTERVAL_SECONDS = 15.0

StatusCallback = Callable[[list[str]], None]


class LiveService:
    """A single-use run of sessions, in which the failure of one does not end the others.

    Args:
        sessions: One or more sessions that have not been opened.
        metrics_address: Where to serve /metrics and /health; see `open_metrics_server`.

    Attributes:
        metrics_url: The metrics server's base URL, once `run` has started it.
    """

    def __init__(self, sessions: Sequence[LiveSession], *, metrics_address: str | None = None) -> None:
        self._metrics_address = metrics_address
        self._stop_event = threading.Event()
        self.sessions = sessions
        self.metrics_url: str | None = None

    def stop(self) -> None:
        """Make `run` return. Any thread or signal handler may call it, any number of times."""
        self._stop_event.set()

    def run(self, *, duration: float | None = None, on_status: StatusCallback = lambda lines: None) -> None:
        """Run until every session has ended, or `stop` is called.

        Args:
            duration: The maximum run time in seconds, measured from the first frame of any source.
            on_status: Called twice a second with one line for each source.

        Raises:
            UnshadeError: At once if an address or a sink is invalid; otherwise at the end, if any source or sink
                failed. The message lists every failure.
        """
        with ExitStack() as resources:
            for session in self.sessions:
                resources.enter_context(closing(session)).open()
            if self._metrics_address is not None:
                from unshade.runtime.live.metrics import open_metrics_server

                server = resources.enter_context(closing(open_metrics_server(self._metrics_address, self.sessions)))
                self.metrics_url = f"http://{server.endpoint}"
                logger.info("serving %s/metrics and /health", self.metrics_url)
            errors = self._run_sessions(duration, on_status)
        if len(self.sessions) == 1 and errors:
            raise errors[self.sessions[0].name]
        if errors:
            raise LiveError("; ".join(f"{name}: {error}" for name, error in errors.items()))

    def build_report(self, *, target_fps: float = TARGET_FPS) -> ServiceReport:
        """Summarise the run so far.

        Args:
            target_fps: The capacity that `meets_target` requires.

        Returns:
            The totals over the sources, and each one's own report.
        """
        reports = [session.build_report(target_fps=target_fps) for session in self.sessions]
        return combine_reports(reports, [session.queue for session in self.sessions])

    def _run_sessions(self, duration: float | None, on_status: StatusCallback) -> dict[str, UnshadeError]:
        """Return the error of each session that failed, by name."""
        with ThreadPoolExecutor(len(self.sessions), thread_name_prefix="unshade-session") as executor:
            futures = {session.name: executor.submit(self._run_session, session) for session in self.sessions}
            notify_systemd("READY=1")
            first_frame_time = None
            next_status_time = time.monotonic() + STATUS_INTERVAL_SECONDS
            next_trim_time = time.monotonic() + TRIM_INTERVAL_SECONDS
            try:
                while not self._stop_event.is_set() and wait(futures.values(), POLL_INTERVAL_SECONDS).not_done:
                    now = time.monotonic()
                    if first_frame_time is None and any(session.queue.input_count for session in self.sessions):
                        first_frame_time = now
                    if duration is not None and first_frame_time is not None and now - first_frame_time >= duration:
                        break
                    if now >= next_status_time:
                        next_status_time = now + STATUS_INTERVAL_SECONDS
                        self._publish_status(on_status)
                    if now >= next_trim_time:
                        next_trim_time = now + TRIM_INTERVAL_SECONDS
                        _trim_heap()
            finally:
                self.stop()
                notify_systemd("STOPPING=1")
                for session in self.sessions:
                    session.stop()
        return {name: error for name, future in futures.items() if (error := future.result())}

    def _run_session(self, session: LiveSession) -> UnshadeError | None:
        try:
            session.run()
        except UnshadeError as error:
            if len(self.sessions) > 1 and not self._stop_event.is_set():
                logger.error("%s: %s; the other sources continue", session.name, error)
            return error
        return None

    def _publish_status(self, on_status: StatusCallback) -> None:
        lines = [session.update_status() for session in self.sessions]
        if len(self.sessions) > 1:
            lines = [f"{session.name}: {line}" for session, line in zip(self.sessions, lines, strict=True)]
        on_status(lines)
        # A restart cannot repair a camera or a disk, so only a stalled session trips the watchdog.
        is_stalled = any(session.get_state() == "stalled" for session in self.sessions)
        notify_systemd(("" if is_stalled else "WATCHDOG=1\n") + f"STATUS={'; '.join(lines)}")


def _trim_heap() -> None:
    """Return free pages to the system. Each new pipeline's threads use another of glibc's arenas, which keeps them."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
