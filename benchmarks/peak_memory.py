"""Runs a command, and writes two peaks to a file: its resident bytes, and the private ones.

    python benchmarks/peak_memory.py FILE COMMAND ...

Linux starts a child's peak at its parent's, so a benchmark that has loaded TensorFlow or a corpus
can't measure a command except through a small process like this one. The private bytes leave out
libraries' files, which the system can drop and read again. They are sampled, and only on Linux.
"""

import contextlib
import re
import resource
import subprocess
import sys
import time
from pathlib import Path


def private_bytes(pid: int) -> int:
    with contextlib.suppress(OSError):
        if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return 1024 * int(found[1])
    return 0


if __name__ == "__main__":
    _, path, *command = sys.argv
    process, private = subprocess.Popen(command), 0
    while process.poll() is None:
        private = max(private, private_bytes(process.pid))
        time.sleep(0.05)
    unit = 1 if sys.platform == "darwin" else 1024
    resident = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit
    Path(path).write_text(f"{resident} {private}")
    sys.exit(process.returncode)
