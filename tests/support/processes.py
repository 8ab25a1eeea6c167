"""Child processes for tests, and command prefixes that isolate them from the network."""

import subprocess
from contextlib import contextmanager

NO_NETWORK = ["unshare", "--map-root-user", "--net"]
"""A command prefix that runs a process in an empty network namespace."""
LOOPBACK_ONLY = [*NO_NETWORK, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@contextmanager
def start_process(*command, **settings):
    """Yield a text-mode `Popen` for `command`, and kill the process when the block ends."""
    with subprocess.Popen(list(map(str, command)), text=True, **settings) as child:
        try:
            yield child
        finally:
            child.kill()
