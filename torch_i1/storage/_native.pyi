def read_ranges(
    files: tuple[tuple[int, int, int], ...], starts: tuple[int, ...], stops: tuple[int, ...], memory: memoryview, /
) -> list[memoryview | None]:
    """Reads the ranges into ``memory``, end to end and without the GIL.

    A file is its descriptor, and the size and ``st_mtime_ns`` that it must have. None is a read that went wrong.
    """
