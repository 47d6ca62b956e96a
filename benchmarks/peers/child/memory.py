"""The memory of a process and its descendants."""

import re
from contextlib import suppress
from pathlib import Path


def memory_of_tree(pid: int) -> int:
    """PSS in bytes, so that a page which several of them share counts once.

    Mapped files are left out: they are page cache, and a library's share depends on who else has it loaded.
    """
    total = 0
    with suppress(OSError):  # It has just ended.
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        total += 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", rollup)))
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        total += sum(memory_of_tree(int(child)) for child in children)
    return total
