"""The lines of a text file, in whichever encoding an editor or a spreadsheet chose."""

import codecs
import io
import re
import warnings
from collections.abc import Iterator

from torch_i1.errors import ConfigError

# UTF-32's marks come first, as one of them starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a spreadsheet's workbook. Save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    b"PAR1\x15": "a Parquet file. Convert it to CSV or JSON Lines",
    b"\x1f\x8b": "compressed with gzip. Decompress it",
    b"{\\rtf": "rich text. Save it as plain text",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
}
_NOT_UTF8 = re.compile("[\udc80-\udcff]+")
# What a file keeps of the Markdown that it was pasted from.
_FENCE = re.compile(r"```\w*\s*")
# Western European words have an accented letter or three in a row; other scripts have nothing else.
_LONGEST_WESTERN_RUN = 3


def read_lines(path: str) -> Iterator[str]:
    """Lines that end in ``\\n``, from UTF-8, UTF-16, UTF-32 or (with a warning) Windows-1252."""
    try:
        with open(path, "rb") as file:
            encoding = _encoding(path, file.peek(512)[:512])
            errors = "surrogateescape" if encoding == "utf-8" else "strict"
            with io.TextIOWrapper(file, encoding, errors) as text:
                yield from _cleaned(path, text)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeError as error:
        raise ConfigError(f"{path} is cut off or damaged ({error}). Save it again, as UTF-8.") from None


def _encoding(path: str, head: bytes) -> str:
    for magic, what in _NOT_TEXT.items():
        if head.startswith(magic):
            raise ConfigError(f"{path} is {what}.")
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    # UTF-16 without a mark shows in the zero half of each ASCII character.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 8 > min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    if even + odd > len(head) / 16:
        raise ConfigError(f"{path} starts with zero bytes, so it is damaged or is not text. Check the path.")
    return "utf-8"


def _cleaned(path: str, lines: Iterator[str]) -> Iterator[str]:
    warned = fenced = False
    for number, line in enumerate(lines, 1):
        if not line.isascii():
            # Files that were joined have a byte-order mark on later lines too.
            line = line.lstrip("\ufeff")
            if _NOT_UTF8.search(line):
                line = _as_windows_1252(line, f"{path}, line {number}")
                if not warned:
                    warned = True
                    warnings.warn(f"{path} is not UTF-8, and is read as Windows-1252.", stacklevel=1)
        if number == 1:
            fenced = bool(_FENCE.fullmatch(line))
        if fenced and _FENCE.fullmatch(line):
            line = "\n"
        # Some DOS tools end a file with Ctrl-Z.
        yield line.removesuffix("\x1a")


def _as_windows_1252(line: str, where: str) -> str:
    try:
        if max(map(len, _NOT_UTF8.findall(line))) <= _LONGEST_WESTERN_RUN:
            return line.encode("utf-8", "surrogateescape").decode("cp1252")
    except UnicodeDecodeError:
        pass
    raise ConfigError(f"{where}: the text is not UTF-8, UTF-16 or Windows-1252. Save the file as UTF-8.")
