"""The runtime in forked processes, and with a corrupt or unwritable Numba cache."""

import os
import subprocess
import sys

import pytest

FORK_SCRIPT = """
import gc, os, signal, sys
import numpy as np
import unshade

image = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
remover = unshade.Remover(threads=2)
expected = remover.remove(image)
unshade.remove(image)
for replaces_remover in (False, True):
    if not os.fork():
        signal.alarm(60)
        if replaces_remover:
            remover = unshade.Remover(threads=2)
            gc.collect()
        sys.exit(0 if np.array_equal(remover.remove(image), expected) else 1)
    assert os.wait()[1] == 0
"""
CACHE_SCRIPT = """
import resource, sys
from unshade.runtime.ops.numba_cache import compile_with_cache

def increment(values):
    values[0] += 1

if "--disk-full" in sys.argv:
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
import numpy
hit_count = 0
for values in (numpy.array([1]), numpy.array([1.5])):
    kernel = compile_with_cache(increment, f"{values.dtype}[::1]")
    kernel(values)
    hit_count += len(kernel.stats.cache_hits)
    print(values[0], end=" ")
print("hits", hit_count)
"""
CORRUPTIONS = {
    "empty index": ("*.nbi", lambda content: b""),
    "truncated code": ("*.nbc", lambda content: content[: len(content) // 2]),
    "zeroed code": ("*.nbc", lambda content: content[:200] + bytes(600) + content[800:]),
}


def test_forked_child_uses_or_replaces_an_inherited_remover_and_exits():
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORK_SCRIPT], check=True, timeout=200)


@pytest.fixture
def run_cached_kernel(tmp_path):
    (tmp_path / "script.py").write_text(CACHE_SCRIPT)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run_script(*flags):
        command = [sys.executable, "-B", tmp_path / "script.py", *flags]
        return subprocess.check_output(command, env=environment, text=True, timeout=120).strip()

    return run_script


def test_corrupt_numba_cache_is_rebuilt(run_cached_kernel, tmp_path):
    run_cached_kernel()
    for pattern, corrupt in CORRUPTIONS.values():
        path = next((tmp_path / "cache").rglob(pattern))
        path.write_bytes(corrupt(path.read_bytes()))
        assert run_cached_kernel() == "2 2.5 hits 0"
    assert run_cached_kernel() == "2 2.5 hits 2"


def test_full_numba_cache_is_bypassed(run_cached_kernel):
    assert run_cached_kernel("--disk-full") == "2 2.5 hits 0"


def test_parallel_kernel_works_after_fork_and_after_main_thread_exits():
    script = """
import os, threading, cv2, numpy
from unshade.core.pixel_formats import wrap_frame
from unshade.runtime.ops.base import AffineMaps
from unshade.runtime.ops.jit import enable_jit
from unshade.runtime.ops.numpy_ops import NumpyOps

def is_plane_doubled():
    plane = numpy.ones((1080, 1920), "u1")
    maps = numpy.ones((1, 4, 4), "f4")
    limits = numpy.array([255], "f4")
    NumpyOps(None, None, None).apply_affine(wrap_frame([plane], "gray"), AffineMaps(maps, 0 * maps, maps), limits)
    return (plane == 2).all()

cv2.setNumThreads(3)
enable_jit()
assert is_plane_doubled()
if not os.fork():
    os._exit(0 if is_plane_doubled() else 1)
assert os.wait()[1] == 0
threading.Thread(target=lambda: (threading.main_thread().join(), print(is_plane_doubled()))).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "True\n"


def test_small_image_does_not_import_numba_and_stream_needs_no_cache_directory():
    script = """
import sys, numpy, unshade
frame = unshade.remove(numpy.zeros((480, 640, 3), "u1"))
assert "numba" not in sys.modules
import numba.core.caching
numba.core.caching.CacheImpl._locator_classes.clear()
unshade.Remover().stream().process(frame)
assert {loop.stats.cache_path for loop in unshade.runtime.ops.jit._compiled_functions.values()} == {None}
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
