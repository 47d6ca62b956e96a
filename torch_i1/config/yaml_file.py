"""Reads a YAML file as people save it, and says what is wrong with one in their terms.

It may be UTF-8 or UTF-16, with any line ending, or with a warning Windows-1252. Indentation by no-break spaces, or by
tabs throughout, is accepted, and so is a Markdown fence around the text.
"""

import io
import re

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from torch_i1.base.wording import first_line
from torch_i1.config.yaml_limits import check_limits
from torch_i1.errors import ConfigError
from torch_i1.tables import read_lines

_INDENT_AND_KEY = re.compile(r"^[ \u00a0-]*(?:[\w./-]+:\u00a0+)?")
_CAUSES = {
    r"^ *\t": "this line has a tab where others are indented with spaces",
    r'"[^"]*\\': "a backslash in double quotes starts an escape; use single quotes or forward slashes",
    r"[{\[].*\$\{": "inside {} or [], put quotes around a value that has ${...}",
    r"^---": "the file holds a second YAML document; keep one",
}


def read_yaml(path: str) -> DictConfig:
    # Text that is pasted from a web page often has no-break spaces for spaces.
    lines = [_INDENT_AND_KEY.sub(lambda start: start[0].replace("\u00a0", " "), line) for line in read_lines(path)]
    # YAML forbids tabs as their width is unknown, which matters only beside lines indented with spaces.
    if not any(re.match(r" +[^\s#]", line) for line in lines):
        lines = [re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), line) for line in lines]
    # Tabs at a line's end, or on an empty one, mean nothing but stop the parser.
    text = "".join(line.rstrip(" \t\n") + "\n" for line in lines)
    try:
        check_limits(text, path)
        config = OmegaConf.load(io.StringIO(text))
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_explain(path, lines, error)) from None
    except (yaml.YAMLError, OmegaConfBaseException, OSError, RecursionError) as error:
        raise ConfigError(f"{path} is not a YAML configuration: {first_line(error)}.") from None
    if not isinstance(config, DictConfig):
        raise ConfigError(f"{path} holds a list. A configuration has `key: value` lines at its top level.")
    return config


def _explain(path: str, lines: list[str], error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark or error.context_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    message = f"{path}, line {index + 1}: the YAML is not valid ({error.problem})"
    cause = next((cause for pattern, cause in _CAUSES.items() if re.search(pattern, lines[index])), None)
    if cause is None and error.context_mark and error.context_mark.line != index:
        cause = f"the fault may start on line {error.context_mark.line + 1}"
    return f"{message}: {cause}." if cause else f"{message}."
