"""A configuration with its overrides. Only the parts that are asked for are resolved or checked."""

import contextlib
import copy
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from torch_i1.base.wording import first_line
from torch_i1.config.keys import advice, nearest
from torch_i1.config.yaml_file import read_yaml
from torch_i1.config.yaml_limits import check_limits
from torch_i1.errors import ConfigError

Config: TypeAlias = str | os.PathLike[str] | DictConfig | Mapping[str, Any]
Overrides: TypeAlias = Sequence[str] | Mapping[str, Any]

_STEP = re.compile(r"\[([^\]]+)\]|([^.\[]+)")


class Document:
    """A private copy of a configuration, with overrides applied. The caller's own object is never changed.

    A value is resolved only when it is asked for, so a ``???`` or a broken interpolation elsewhere in a trainer's
    file does no harm. OmegaConf's errors come out as a ``ConfigError`` that names the file and the key.
    """

    def __init__(self, config: Config, overrides: Overrides = ()) -> None:
        self.label = os.fspath(config) if isinstance(config, str | os.PathLike) else "The configuration"
        with self._explaining():
            self._root = _private_copy(config)
        self._keys_in_file = list(self._root.keys())
        self.overridden: list[list[str]] = []
        """The path of keys to each value that an override set."""
        for key, value in _pairs(overrides):
            with self._explaining(f"The override of {key}"):
                self.overridden.append(_assign(self._root, key, _boxed(value)))

    def where(self, path: str | None) -> str:
        return f"{self.label}, section {path!r}" if path else self.label

    def has(self, path: str) -> bool:
        """Whether the dotted path is there and not null, without resolving what it holds."""
        with self._explaining():
            parent, _, key = path.rpartition(".")
            node = OmegaConf.select(self._root, parent) if parent else self._root
            if not isinstance(node, DictConfig) or key not in list(node.keys()):
                return False
            return OmegaConf.is_missing(node, key) or OmegaConf.is_interpolation(node, key) or node[key] is not None

    def get(self, path: str, default: Any = None) -> Any:
        """The plain value at a dotted path, or ``default`` where that is absent or null."""
        with self._explaining():
            value = _plain(self._select(path))
        return default if value is None else value

    def keys(self, path: str | None = None) -> list[Any]:
        return list(self._mapping(path).keys())

    def section(self, path: str | None, without: Collection[str] = ()) -> dict[str, Any]:
        node = self._mapping(path)
        with self._explaining():
            return {key: _plain(node[key]) for key in self.keys(path) if key not in without}

    def child(self, path: str, key: Any) -> Any:
        """The plain value under one key, which may have dots."""
        with self._explaining():
            return _plain(self._mapping(path)[key])

    def items(self, path: str) -> list[str]:
        """The path of each item of a list. A lone mapping counts as a list of one."""
        if isinstance(node := self._select(path), ListConfig):
            return [f"{path}[{number}]" for number in range(len(node))]
        self._mapping(path)
        return [path]

    def refuse_unread_overrides(self, sections: Collection[str], known: Collection[str] | None = None) -> None:
        """An override that starts a new section to which nothing refers would be ignored in silence.

        With ``known``, the keys of the one section, only an override that looks meant for that is refused.
        """
        tops = [section.partition(".")[0] for section in sections]
        for first, *_ in self.overridden:
            referred_to = re.search(rf"\$\{{[^}}]*\b{re.escape(first)}\b", str(self._root))
            if first in tops or first in self._keys_in_file or referred_to:
                continue
            if known is None:
                hint = advice(first, list(dict.fromkeys([*tops, *self._keys_in_file])), "sections")
            elif close := nearest(first, [*tops, *known], cutoff=0.75):
                (section,) = sections
                hint = f"Did you mean {section if close in tops else f'{section}.{close}'!r}?"
            else:
                continue
            raise ConfigError(f"An override sets {first!r}, which nothing reads. {hint}")

    def _select(self, path: str) -> Any:
        with self._explaining():
            return OmegaConf.select(self._root, path, throw_on_missing=True)

    def _mapping(self, path: str | None) -> DictConfig:
        node = self._select(path) if path else self._root
        if isinstance(node, DictConfig):
            return node
        if node is not None:
            raise ConfigError(f"{self.where(path)} must hold `key: value` lines, not {node!r:.80}.")
        keys = list(self._root.keys())
        if path in keys:
            hint = "Indent its keys under it."
        elif "source" in keys:
            hint = "Its keys are at the top level, so pass section=None, or --section '' to a command."
        else:
            hint = advice(path, keys, "sections")
        raise ConfigError(f"{self.label} has nothing in a section {path!r}. {hint}")

    @contextlib.contextmanager
    def _explaining(self, subject: str | None = None) -> Iterator[None]:
        try:
            yield
        except MissingMandatoryValue as error:
            key = error.full_key
            raise ConfigError(f"{self.label} leaves {key} open (???). Set it, as in {key}=VALUE.") from None
        except OmegaConfBaseException as error:
            key = f", key {error.full_key}" if error.full_key and not subject else ""
            raise ConfigError(f"{subject or self.label}{key}: {first_line(error)}.") from None


class _Box:
    """Carries an object through OmegaConf, which would copy it, take it apart or refuse it."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __deepcopy__(self, memo: object) -> "_Box":
        return self


def _boxed(value: Any) -> Any:
    if isinstance(value, DictConfig | ListConfig | str | int | float | None):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {_boxed(key): _boxed(item) for key, item in value.items()}
    if type(value) not in (list, tuple):
        return _Box(value)
    # OmegaConf makes a node of every item, which is slow for a sequence of ids.
    if len(value) > 16 and not any(isinstance(item, str | Mapping | os.PathLike) for item in value):
        return _Box(value)
    return [_boxed(item) for item in value]


def _plain(value: Any) -> Any:
    if isinstance(value, DictConfig):
        return {key: _plain(value[key]) for key in list(value.keys())}
    if isinstance(value, ListConfig | list | tuple):
        return [_plain(value[index]) for index in range(len(value))]
    return value.value if isinstance(value, _Box) else value


def _private_copy(config: object) -> DictConfig:
    if isinstance(config, str | os.PathLike):
        root = read_yaml(os.path.expanduser(config))
    elif isinstance(config, DictConfig):
        # The copy keeps its parent, so interpolations that reach outside it still work.
        root = copy.deepcopy(config)
    elif isinstance(config, Mapping):
        root = DictConfig(_boxed(config), flags={"allow_objects": True})
    else:
        raise ConfigError(f"A configuration is a path, a DictConfig or a dict, not {type(config).__name__}.")
    # OmegaConf has no public way to set a flag on a config that exists already.
    root._set_flag("allow_objects", True)  # noqa: SLF001
    return root


def _pairs(overrides: Overrides) -> Iterator[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        yield from overrides.items()
        return
    for override in [overrides] if isinstance(overrides, str) else overrides or ():
        key, equals, text = str(override).partition("=")
        if not equals or not _STEP.match(key.strip()):
            raise ConfigError(f"An override has the form key=value, as in data.seed=1, not {override!r}.")
        try:
            check_limits(text, f"The override of {key}")
            parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
        except (yaml.YAMLError, OmegaConfBaseException):
            raise ConfigError(f"The value of the override {key} is not valid YAML. Put it in quotes.") from None
        yield key.strip(), parsed["value"]


def _assign(node: Any, key: str, value: Any) -> list[str]:
    """Set a dotted key, and give its steps. A key that is there already may itself have dots, as paths do."""
    step, rest = _first_step(node, key)
    OmegaConf.set_readonly(node, False)
    OmegaConf.set_struct(node, False)
    if not rest:
        node[step] = value
        return [str(step)]
    child = node[step] if isinstance(node, ListConfig) or step in node else None
    if not isinstance(child, DictConfig | ListConfig):
        node[step] = {}
    elif OmegaConf.is_interpolation(node, step):
        # Whatever else refers to the same place keeps its value.
        node[step] = _boxed(_plain(node[step]))
    return [str(step), *_assign(node[step], rest, value)]


def _first_step(node: DictConfig | ListConfig, key: str) -> tuple[Any, str]:
    if isinstance(node, DictConfig):
        present = [name for name in list(node.keys()) if re.match(rf"{re.escape(str(name))}($|[.\[])", key)]
        if present:
            longest = max(present, key=lambda name: len(str(name)))
            return longest, key[len(str(longest)) :].removeprefix(".")
    match = _STEP.match(key)
    if not match:
        raise ConfigError(f"An override's key has an empty part before {key!r}.")
    step, rest = match[1] or match[2], key[match.end() :].removeprefix(".")
    if isinstance(node, DictConfig):
        return step, rest
    if not (step.isdecimal() and int(step) < len(node)):
        raise ConfigError(f"An override asks for item {step!r} of a list of {len(node)}. Items count from 0.")
    return int(step), rest
