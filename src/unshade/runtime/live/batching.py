"""Run the frames of several sources through the network together."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from unshade.core.types import FloatArray
from unshade.runtime.backends.base import Backend

GATHER_SECONDS = 0.002
"""How long a frame waits for those of other sources. More gather while the previous batch runs."""


@dataclass(eq=False)
class _Request:
    image: FloatArray
    mask: FloatArray | None
    result: Future[tuple[FloatArray, FloatArray]] = field(default_factory=Future)


class BatchingBackend(Backend):
    """Combines concurrent calls of `run` that have one image each, and the same shape, into one call.

    Streams run the rest of their pipeline on the CPU. Each batch is padded to `batch_size`, since a GPU backend builds
    an engine for each shape.

    Args:
        backend: A backend whose model accepts batches.
        batch_size: The number of sources.
        gather_seconds: How long to wait for a full batch.
    """

    def __init__(self, backend: Backend, batch_size: int, *, gather_seconds: float = GATHER_SECONDS) -> None:
        self._backend = backend
        self._batch_size = batch_size
        self._gather_seconds = gather_seconds
        self._condition = threading.Condition()
        self._run_lock = threading.Lock()
        self._pending: list[_Request] = []
        self.name = backend.name
        self.info = backend.info

    def run(self, images: FloatArray, masks: FloatArray | None = None, /) -> tuple[FloatArray, FloatArray]:
        if len(images) > 1:
            return self._backend.run(images, masks)
        request = _Request(images, masks)
        with self._condition:
            self._pending.append(request)
            self._condition.notify_all()
            self._condition.wait_for(
                lambda: len(self._pending) >= self._batch_size or request not in self._pending, self._gather_seconds
            )
        while not (request.result.running() or request.result.done()):
            with self._run_lock:
                self._run_oldest_batch()
        return request.result.result()

    def _run_oldest_batch(self) -> None:
        with self._condition:
            batch = [request for request in self._pending if request.image.shape == self._pending[0].image.shape]
            del batch[self._batch_size :]
            for request in batch:
                self._pending.remove(request)
                request.result.set_running_or_notify_cancel()
            self._condition.notify_all()
        if not batch:
            return
        padded_batch = batch + batch[-1:] * (self._batch_size - len(batch))
        masks = [request.mask for request in padded_batch if request.mask is not None]
        try:
            gains, mattes = self._backend.run(
                np.concatenate([request.image for request in padded_batch]), np.concatenate(masks) if masks else None
            )
        except Exception as error:
            for request in batch:
                request.result.set_exception(error)
        else:
            for index, request in enumerate(batch):
                request.result.set_result((gains[index : index + 1], mattes[index : index + 1]))
