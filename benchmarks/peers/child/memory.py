"""The memory of a process and its descendants."""

import re
from pathlib import Path


def memory_of_tree(pid: int) -> int:
    """PSS in bytes, so that a page which several of them share counts once.

    Mapped files are left out: they are page cache, and a library's share depends on who else has it loaded.
    """
    folder = Path(f"/proc/{pid}")
    try:
        rollup, children = (folder / "smaps_rollup").read_text(), (folder / f"task/{pid}/children").read_text()
    except OSError as error:
        if isinstance(error, FileNotFoundError) and folder.exists():
            raise  # This kernel cannot tell.
        return 0  # The process has just ended.
    own = 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", rollup)))
    return own + sum(memory_of_tree(int(child)) for child in children.split())
