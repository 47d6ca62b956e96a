"""Write a dataset in i1's layout. An INPUT is any of these:

  a folder of pictures, with captions in .txt files of the same name, one a line
  a folder with a metadata.csv or metadata.jsonl (file_name, caption, and *_file_name for pairs), or that table
  WebDataset tars, or Parquet files with a column of pictures: a folder, glob, range or URL
  another dataset, to make a smaller size of it

OUT gets a whole dataset or none. The status is 1 if anything had to be left out; each such thing is listed.
Run it again after a kill, and it carries on. Under `torchrun -m torch_i1 pack` the ranks share the work.

The inputs are read as the loader reads them, with these differences:
  Of a local folder with several kinds of data, it takes all: the pictures, and then the tars and Parquet files.
  If a table has further columns and none is recognised as the captions, it stops and asks.
  A picture that its table does not name, or a tar's sample with other pictures than most have, is left out.
  A tar may hold links, and a sample's files need not be neighbours. So it is read, or downloaded, twice.
  A tar's files of unknown kinds, such as .npy, are left out with a warning.

Unfinished work is kept in OUT/.torch_i1-unfinished; delete that to give up. It is done a part of the input at a
time: a tar, a Parquet file, a shard or 256 pictures. One whose files or options have changed is packed anew.
A new OUT appears in one step. In one that existed, a kill during the final renames can leave only some of the
shards, which `verify` and the loader then report.
"""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from torch_i1.cli.arguments import access_settings, add_access, add_distributed, add_json, add_size, add_threads, whole
from torch_i1.cli.console import byte_size, counted, left_out, progress, say, say_json
from torch_i1.errors import ConfigError, I1Error

if TYPE_CHECKING:
    from torch_i1.base.choices import Choices
    from torch_i1.image.viewing import Viewing
    from torch_i1.sources.selection.table import Table
    from torch_i1.tools.packing.pack import Packer, PackResult
    from torch_i1.tools.ranks import Ranks
    from torch_i1.writer.encoding import Encoder

EXAMPLE = """
torch-i1 pack photos data/photos
torch-i1 pack 'tars/{00000..00099}.tar' data/web --size 512 --shards 256
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_arguments(parser)
    add_size(parser)
    parser.add_argument(
        "--keep-bytes",
        action="store_true",
        help="store JPEG, WebP and PNG files as they are. A tar or Parquet file of 16 MiB to 4 GiB becomes one shard",
    )
    parser.add_argument("--no-crop", action="store_true", help="resize, but keep each picture's aspect ratio")
    parser.add_argument("--append", action="store_true", help="add shards to a dataset that is in OUT")
    add_threads(parser)
    add_distributed(parser)
    add_json(parser)
    add_input_arguments(parser.add_argument_group("input"))
    _add_join_arguments(parser.add_argument_group("a joined table"))
    group = parser.add_argument_group("pictures")
    add_choice(group, "--resample", ("lanczos", "bicubic", "bilinear"), "i1's own datasets were resized with bilinear")
    add_choice(
        group,
        "--pair-fit",
        ("close", "stretch", "crop"),
        "close stretches further pictures to the first one's shape if their aspect ratio is within 2%% of it, "
        "stretch does so at any ratio, and crop crops each by itself",
    )
    add_viewing_arguments(group)


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT")
    parser.add_argument("out", metavar="OUT", help="a local folder")
    parser.add_argument("--shards", type=whole(1), metavar="N", help="(default: about one for every 256 MiB)")
    parser.add_argument("--split", default="train", metavar="NAME", help="to read and to write (default: train)")
    parser.add_argument("--overwrite", action="store_true", help="replace a dataset that is in OUT")


def add_input_arguments(group: argparse._ActionsContainer) -> None:
    many: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME"}
    group.add_argument("--image-column", help="the column with the picture; repeat it for pairs", **many)
    group.add_argument("--image-folder", dest="image_column", help="likewise, a subfolder of a pair's pictures", **many)
    group.add_argument("--caption-column", help="the column with the captions; may be repeated", **many)
    group.add_argument("--whole-txt", action="store_true", help="take each .txt file as one caption")
    add_access(group)


def _add_join_arguments(group: argparse._ActionsContainer) -> None:
    many: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME"}
    group.add_argument(
        "--join", dest="joined", metavar="TABLE", help="Parquet, CSV or JSON Lines with a row for each record"
    )
    group.add_argument("--join-on", metavar="NAME", help="its column with the records' names")
    group.add_argument("--join-caption", help="a column that replaces the captions; may be repeated", **many)
    group.add_argument("--join-keep", help="a further column to pack; may be repeated", **many)
    group.add_argument(
        "--join-missing",
        choices=("error", "keep", "drop"),
        default="error",
        help="for a record without a row: error lists it as left out, and the others only warn (default: error)",
    )


def add_choice(group: argparse._ActionsContainer, flag: str, choices: tuple[str, ...], help: str) -> None:
    group.add_argument(flag, choices=choices, default=choices[0], help=f"{help} (default: {choices[0]})")


def add_viewing_arguments(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--background",
        default="white",
        metavar="COLOUR",
        help="behind transparency: a CSS colour (default: white), or none",
    )
    add_choice(group, "--colors", ("srgb", "stored"), "stored ignores colour profiles, as for depth and normal maps")
    add_choice(group, "--orientation", ("any", "exif"), "exif ignores one that a PNG states in a text chunk")


def run(args: argparse.Namespace) -> int:
    from torch_i1.tools.ranks import join_ranks

    with join_ranks(args.distributed) as ranks:
        packed = _pack(args, ranks)
        return _report(args, packed) if ranks.is_first else 0


def _pack(args: argparse.Namespace, ranks: "Ranks") -> "PackResult":
    from torch_i1.tools.packing.inputs import Inputs
    from torch_i1.tools.source import CommandSource

    source, join = CommandSource(access_settings(args, {})), _table(args)
    with open_packer(args, ranks, _encoder(args, source.max_pixels), "Packing", append=args.append) as packer:
        with ranks.warning_once():
            choices = choices_of(args, joined=join is not None)
            inputs = Inputs(args.inputs, source, choices, args.out, join, partition_bytes=packer.partition_bytes)
        return packer.run(inputs.partitions)


def choices_of(args: argparse.Namespace, *, joined: bool = False) -> "Choices":
    from torch_i1.base.choices import Choices

    return Choices(
        image_columns=tuple(args.image_column),
        caption_columns=tuple(args.caption_column),
        whole_txt=args.whole_txt,
        packing=True,
        split=args.split,
        captions_are_joined=joined,
    )


@contextmanager
def open_packer(
    args: argparse.Namespace, ranks: "Ranks", encoder: "Encoder", doing: str, *, append: bool = False
) -> "Iterator[Packer]":
    """One that shows its progress, and lists what it leaves out."""
    from torch_i1.tools.packing.pack import Packer
    from torch_i1.writer.destination import Destination, check_shards

    with progress(doing, unit="record", shown=ranks.is_first) as bar:

        def start(entries: int | None, earlier_records: int) -> None:
            bar.reset(entries)
            if earlier_records and not args.json:
                say(f"Carrying on from the {counted(earlier_records, 'record')} that an earlier run has finished.")

        yield Packer(
            encoder=encoder,
            shards=check_shards(args.shards),
            destination=Destination(args.out, split=args.split, overwrite=args.overwrite, append=append),
            threads=args.threads,
            ranks=ranks,
            on_problem=lambda problem: None if args.json else say(f"Left out {problem}"),
            on_start=start,
            advance=bar.update,
        )


def _table(args: argparse.Namespace) -> "Table | None":
    from torch_i1.sources.selection.table import Table

    if args.joined is None and not (args.join_on or args.join_caption or args.join_keep):
        return None
    if args.joined is None or args.join_on is None:
        raise ConfigError("Joining takes both --join TABLE and --join-on NAME, its column with the records' names.")
    options = {"captions": args.join_caption, "keep": args.join_keep, "missing": args.join_missing}
    return Table(args.joined, on=args.join_on, **options)


def viewing_of(args: argparse.Namespace) -> "Viewing":
    from torch_i1.image.viewing import Viewing

    background = None if args.background.lower() == "none" else args.background
    return Viewing(background=background, colors=args.colors, orientation=args.orientation)


def _encoder(args: argparse.Namespace, max_pixels: int) -> "Encoder":
    from torch_i1.writer.encoding import Encoder
    from torch_i1.writer.images import ImageEncoder

    images = ImageEncoder(
        size=getattr(args, "size", None if args.keep_bytes else (256, 256)),
        crop=not args.no_crop,
        resample=args.resample,
        pair_fit=args.pair_fit,
        viewing=viewing_of(args),
        keep_bytes=args.keep_bytes,
        max_pixels=max_pixels,
    )
    return Encoder(images=images, stores_original_size=True)


def _report(args: argparse.Namespace, packed: "PackResult") -> int:
    outcome, shards, size = packed.outcome, len(packed.shards), sum(shard.size for shard in packed.shards)
    if args.json:
        say_json(folder=args.out if shards else None, shards=shards, bytes=size, **asdict(outcome))
    if not shards:
        raise I1Error(f"Nothing in the input could be used, so {args.out} was not written.")
    if args.json:
        return int(bool(outcome.problems))
    done = f"{'Added' if args.append else 'Wrote'} {counted(outcome.records, 'record')} to {args.out}"
    say(f"{done}: {counted(shards, 'shard')}, {byte_size(size)}.{left_out(outcome.problems)}")
    if args.keep_bytes and outcome.new_pngs:
        say(
            f"{counted(outcome.new_pngs, 'picture')} became PNG, for an orientation, transparency or colours that the "
            "loader would not apply, or for the format."
        )
    if outcome.without_caption:
        names, more = ", ".join(outcome.names_without_caption[:10]), ", and more" * (outcome.without_caption > 10)
        say(f"No caption was found for {outcome.without_caption:,} of them: {names}{more}.")
    if outcome.extra_images:
        say(f"Load the further images with schema=Schema(extra_images={tuple(outcome.extra_images)!r}).")
    return int(bool(outcome.problems))
