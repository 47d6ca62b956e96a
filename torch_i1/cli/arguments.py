"""The arguments that commands share, and the loader's settings that they stand for."""

import argparse
import json
import math
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from torch_i1.base.buckets import Buckets
from torch_i1.base.launcher import is_torchrun_rank, ranks_on_this_node
from torch_i1.base.parallel import default_threads
from torch_i1.errors import ConfigError

if TYPE_CHECKING:
    from torch_i1.tools.source import CommandSource

# Flags that are named after an argument of I1Dataset. One that is not given leaves --config's value alone.
_SETTINGS = ("split", "cache_dir", "retry_for", "max_record_bytes", "max_pixels", "where", "exclude")
_LOADER_SETTINGS = (
    *("size", "crop", "flip", "caption", "seed", "shuffle", "repeat"),
    *("batch_size", "world_size", "buckets", "device", "jpeg"),
)
_ROLES = ("image", "caption", "name")


def add_source(parser: argparse.ArgumentParser, *, features: bool = True) -> None:
    parser.add_argument(
        "source", nargs="*", metavar="SOURCE", help="a folder, file, glob, range, URL or Hub id; several are one list"
    )
    group = parser.add_argument_group("source")
    group.add_argument("--split", metavar="NAME", default=argparse.SUPPRESS, help="the one to read (default: train)")
    group.add_argument(
        "--mix", type=several(positive), metavar="W,W", help="make the sources a mixture, with these weights"
    )
    group.add_argument("--config", metavar="FILE", help="take the source and its options from a YAML file")
    group.add_argument("--section", default="data", metavar="KEY", help="that file's section (default: data)")
    add_access(group)
    for role in _ROLES if features else ():
        group.add_argument(f"--{role}-feature", metavar="NAME", help=f"the feature with the {role} (default: guessed)")


def add_access(group: argparse._ActionsContainer) -> None:
    unset: dict[str, Any] = {"default": argparse.SUPPRESS}
    group.add_argument(
        "--storage-option", action="append", default=[], metavar="KEY=VALUE", help="as in I1Dataset; may be repeated"
    )
    group.add_argument(
        "--cache-dir", metavar="FOLDER", help="for indexes, catalogs, selections and Hub listings", **unset
    )
    group.add_argument("--retry-for", type=float, metavar="SECONDS", help="for a failing read (default: 900)", **unset)
    group.add_argument("--max-record-bytes", type=whole(1), metavar="N", help="(default: 256 MiB)", **unset)
    group.add_argument("--max-pixels", type=whole(1), metavar="N", help="(default: 100 million)", **unset)


def add_rules(parser: argparse.ArgumentParser) -> None:
    group, unset = parser.add_argument_group("selection"), argparse.SUPPRESS
    group.add_argument("--where", metavar="SQL", default=unset, help="a condition, such as 'width >= 512'")
    group.add_argument("--exclude", metavar="FILE", default=unset, help="names or keys to leave out, one a line")


def add_batches(parser: argparse.ArgumentParser) -> None:
    """What the shapes of a job's batches, and its steps, depend on."""
    add_size(parser)
    add_buckets(parser)
    unset: dict[str, Any] = {"type": whole(1), "metavar": "N", "default": argparse.SUPPRESS}
    parser.add_argument("--batch-size", help="the job's, on each rank", **unset)
    parser.add_argument("--world-size", help="the job's data-parallel ranks", **unset)


def add_buckets(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--buckets", action=argparse.BooleanOptionalAction, default=argparse.SUPPRESS, help="with the area of --size"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def add_threads(parser: argparse.ArgumentParser) -> None:
    cores = max(1, default_threads() // (ranks_on_this_node() if is_torchrun_rank() else 1))
    parser.add_argument("--threads", type=whole(1), default=cores, metavar="N", help="(default: one for each core)")


def add_distributed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--distributed",
        action=argparse.BooleanOptionalAction,
        default=is_torchrun_rank(),
        help="share the work with the job's other ranks (default: if torchrun started this process itself)",
    )


def add_size(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size",
        type=_size,
        default=argparse.SUPPRESS,
        help="256 (the default), HEIGHTxWIDTH, or none to keep each as it is",
    )


def whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]+([_,][0-9]{3})*", text) or int(digits := re.sub("[_,]", "", text)) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {least}, not {text!r}")
        return int(digits)

    return parse


def positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < (value := float(text)) < math.inf:
            return value
    raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")


def several(parse: Callable[[str], object]) -> Callable[[str], list[object]]:
    """For a flag that takes a list, separated by commas."""
    return lambda text: [parse(each) for each in text.split(",")]


def source_of(args: argparse.Namespace) -> "CommandSource":
    """Flags win over the configuration file."""
    from torch_i1.tools.source import CommandSource

    settings = _configured(args)
    if args.mix and not len(args.mix) == len(args.source) == len(set(args.source)):
        raise ConfigError(f"--mix has {len(args.mix)} weights for {len(set(args.source))} different sources.")
    if args.source:
        settings["source"] = dict(zip(args.source, args.mix, strict=True)) if args.mix else args.source
    elif not settings.get("source"):
        missing = f"{args.config} has no 'source' in its section {args.section!r}" if args.config else "Name a SOURCE"
        raise ConfigError(f"{missing}: a folder, file, glob, URL or Hub id.")
    given = {key: value for key, value in vars(args).items() if key in _LOADER_SETTINGS}
    if "buckets" in given:
        given["buckets"] = (settings.get("buckets") or Buckets()) if given["buckets"] else None
    settings |= given
    if roles := roles_of(args):
        settings["schema"] = {**(settings.get("schema") or {}), **roles}
    source = CommandSource(access_settings(args, settings))
    for rule in vars(args).keys() & {"where", "exclude"}:
        if count := sum(getattr(part, rule, None) is not None for part in source.parts):
            warnings.warn(f"--{rule} does not apply to {count} of the sources, which have their own.", stacklevel=1)
    return source


def roles_of(args: argparse.Namespace) -> dict[str, str]:
    """The features that flags have named."""
    return {role: name for role in _ROLES if (name := getattr(args, f"{role}_feature", None))}


def access_settings(args: argparse.Namespace, settings: dict[str, Any]) -> dict[str, Any]:
    settings = settings | {key: value for key, value in vars(args).items() if key in _SETTINGS}
    if args.storage_option:
        given = dict(map(_pair, args.storage_option))
        settings["storage_options"] = {**(settings.get("storage_options") or {}), **given}
    return settings


def _configured(args: argparse.Namespace) -> dict[str, Any]:
    if not args.config:
        return {}
    from torch_i1.config.document import Document
    from torch_i1.config.values import convert, from_text

    settings = Document(args.config).section(args.section or None, without=["source"] if args.source else [])
    # Only what the commands themselves read is converted. The rest may need torch, or the user's own modules.
    for key in settings.keys() & {"source", "join", "buckets", "size"}:
        settings[key] = convert(key, settings[key])
    for key in settings.keys() & {"size", "batch_size", "world_size", "num_workers", "lanes"}:
        settings[key] = from_text(settings[key], int)
    # The file says what the loader yields, so nothing is guessed where it is silent.
    schema = settings.get("schema") or {}
    if not isinstance(schema, dict):
        raise ConfigError(f"{args.config}: schema must be a mapping, not {schema!r:.80}.")
    usual = {"image": "image", "caption": "caption", "name": "image_name", "extra_images": (), "keep": ()}
    return settings | {"schema": usual | {"masks": ()} | schema}


def _pair(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    if not (key and equals):  # The text may be a secret, so it is not quoted.
        raise ConfigError("--storage-option takes KEY=VALUE, such as anon=true.")
    if value.lower() in ("true", "false"):
        return key, value.lower() == "true"
    try:
        # A key of digits alone stays text, unless it is as short as a port or a size.
        return key, json.loads(value) if re.fullmatch(r'[{\["].*|[0-9]{1,10}(\.[0-9]+)?', value) else value
    except ValueError:
        raise ConfigError(f"The value of --storage-option {key} starts as JSON does, but is not valid JSON.") from None


def _size(text: str) -> tuple[int, int] | None:
    if text.lower() == "none":
        return None
    if not (match := re.fullmatch(r"([1-9][0-9]*)(?:[x,]([1-9][0-9]*))?", text.lower())):
        raise argparse.ArgumentTypeError(f"expected 256, 256x384 (height first) or none, not {text!r}")
    return int(match[1]), int(match[2] or match[1])
