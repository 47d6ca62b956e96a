"""How long this process holds the GIL, by ``py-spy record --gil``."""

import ctypes
import math
import os
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.peers.job import RunError

_LOOKS_A_SECOND = 500
_PR_SET_PTRACER = 0x59616D61


class GilSampler:
    """py-spy looks ``duration * rate`` times, even when it runs late, and keeps the looks that find the GIL held."""

    def __init__(self, seconds: float, profile: Path) -> None:
        duration = math.ceil(seconds)
        self._looks = duration * _LOOKS_A_SECOND
        # Where Yama is on, a process must agree to be read by its own child.
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(os.getpid()), 0, 0, 0)
        command = [
            *(str(Path(sys.executable).with_name("py-spy")), "record", f"--pid={os.getpid()}"),
            *("--gil", "--idle", "--nonblocking", f"--rate={_LOOKS_A_SECOND}", f"--duration={duration}"),
            *("--format=raw", f"--output={profile}"),
        ]
        self._spy = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)

    def finished(self) -> bool:
        return self._spy.poll() is not None

    def share_per_image(self, images_per_second: float) -> dict[str, float]:
        output = self._spy.communicate()[0]
        counts = re.search(r"Samples: (\d+) Errors: (\d+)", output)
        if self._spy.returncode or counts is None or not int(counts[1]):
            raise RunError(f"py-spy took no samples, and ended with status {self._spy.returncode}.")
        # A look fails when the stack changes under it, which only the GIL's holder can do. So it counts as held.
        held, failed = int(counts[1]) + int(counts[2]), int(counts[2])
        return {
            "gil_microseconds": held / self._looks / images_per_second * 1e6,
            "looks": self._looks,
            "looks_held": held,
            "looks_failed": failed,
        }
