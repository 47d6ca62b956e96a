"""Write a dataset's pictures as files, and its captions, names and other features in a metadata.jsonl.

That is a Hugging Face image folder, and `torch-i1 pack OUT DATASET --size none` takes it back.
With --where, --exclude or --config it writes only the selected records, with any joined captions.
The status is 1 if damaged records had to be left out; each is listed.

Pictures go to OUT/images and tensors to OUT/tensors, named by the record's number and the safe characters of its name.
A row of metadata.jsonl has file_name, a *_file_name for each further picture, caption (a list), the exact image_name,
and the other features under tfrecord_features. NumPy has no bfloat16 or float8, so those .npy files hold the bits.

The loader ignores EXIF in a TFRecord, so a picture with an EXIF rotation is written as a PNG of what the loader sees.
Alpha and colour profiles stay in the files: pack those with --background none --colors stored for the same pixels.
"""

import argparse
import itertools
from dataclasses import asdict

from torch_i1.cli.arguments import add_json, add_rules, add_source, source_of, whole
from torch_i1.cli.console import byte_progress, counted, left_out, say, say_json

EXAMPLE = """
torch-i1 export data/pexels pictures
torch-i1 export zlab-princeton/i1-gptedit-tfrecord first-100 --limit 100
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument("out", metavar="OUT", help="a new or empty local folder")
    parser.add_argument("--limit", type=whole(1), metavar="N", help="stop after the first N records")
    add_rules(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    from torch_i1.image.viewing import AS_FIRST_RELEASED
    from torch_i1.tools.packing.export import export
    from torch_i1.tools.packing.stored import read_stored

    source = source_of(args)
    parts = [(source.only(part), source.list(part)) for part in source.parts]
    for alone, _ in parts:
        alone.refuse_slice()
    # Only a turned picture is written anew. The others stay the stored files, with their alpha and profiles.
    with byte_progress("Exporting", sum(shard.size for _, listing in parts for shard in listing.shards)) as bar:
        outcome = export(
            itertools.chain.from_iterable(read_stored(*part, bar.update, AS_FIRST_RELEASED) for part in parts),
            args.out,
            limit=args.limit,
            on_problem=lambda problem: None if args.json else say(f"Left out {problem}"),
        )
    if args.json:
        say_json(folder=args.out, **{name: value for name, value in asdict(outcome).items() if name != "new_pngs"})
    else:
        say(f"Wrote {counted(outcome.records, 'record')} to {args.out}.{left_out(outcome.problems)}")
    return int(bool(outcome.problems))
