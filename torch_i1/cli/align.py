"""Lay each pair's target on its guide, once, and write the result as a dataset. An INPUT is anything that pack takes.

Each record gains the verdict `aligned`, the score and the matrix as catalog columns, and keeps all else that it had.
A table has a row for each pair, and a page shows the worst ones with overlays.

The status is 1 if anything had to be left out; each such thing is listed. A rejected pair does not count as that.
Run it again after a kill, and it carries on. Under `torchrun -m torch_i1 align` the ranks share the work.

The columns are aligned and align_score; the matrix, row by row and before any crop, as align_yy, align_yx, align_y,
align_xy, align_xx and align_x, and as the tensor align_matrix; align_move, how far the furthest corner moved; and
align_top and align_left, where the crop starts. A feature that had one of these names gets the prefix original/.

A target of another size is first stretched to its guide's, and a picture that changes becomes an 8-bit RGB PNG.
A move of under 0.1 px is not made, and pairs under 32 px are rejected. In a .csv table, text that a spreadsheet would
run as a formula gets a ' in front. Under torchrun, --device cuda is each rank's own GPU, and all nodes must share the
table's folder.
"""

import argparse
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from torch_i1.cli import pack
from torch_i1.cli.arguments import access_settings, add_distributed, add_json, add_threads, whole
from torch_i1.cli.console import byte_size, counted, left_out, say, say_json
from torch_i1.cli.files import replacing
from torch_i1.errors import ConfigError, I1Error

if TYPE_CHECKING:
    import torch

    from torch_i1.tools.aligning.findings import Row
    from torch_i1.tools.aligning.pairs import Roles
    from torch_i1.tools.aligning.partitions import AlignedPartitions
    from torch_i1.tools.packing.pack import PackResult
    from torch_i1.tools.ranks import Ranks

EXAMPLE = """
torch-i1 align data/edits data/edits-aligned
torch-i1 align pairs data/pairs --image-folder control --image-folder target --rejected drop --border crop
"""
_MOST_SHOWN = 500


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pack.add_output_arguments(parser)
    add_threads(parser)
    add_distributed(parser)
    add_json(parser)
    group = parser.add_argument_group("alignment")
    group.add_argument("--guide", default="image", metavar="NAME", help="the picture that stays (default: image)")
    group.add_argument("--target", metavar="NAME", help="the one that moves (default: edited, or the only other)")
    group.add_argument(
        "--with-target", action="append", default=[], metavar="NAME", help="one that moves with it; may be repeated"
    )
    pack.add_choice(group, "--model", ("affine", "similarity", "shift"), "similarity does not stretch")
    pack.add_choice(group, "--method", ("phase", "lines", "edges"), "edges matches a drawing to its colouring")
    group.add_argument("--max-shift", type=whole(0), default=48, metavar="PIXELS", help="of the centre (default: 48)")
    group.add_argument("--device", default="cpu", help="where the search runs, such as cuda (default: cpu)")
    group = parser.add_argument_group("results")
    pack.add_choice(group, "--rejected", ("keep", "mask", "drop"), "mask keeps a rejected pair with no valid pixel")
    pack.add_choice(group, "--border", ("mask", "crop"), "store the mask `valid`, or crop to the common area")
    group.add_argument("--table", metavar="FILE", help="a .csv or .parquet file (default: OUT-alignment.csv)")
    group.add_argument("--report", metavar="FILE", help="an .html file (default: OUT-alignment.html)")
    group.add_argument(
        "--worst", type=whole(0), default=48, metavar="N", help="rejected pairs in it, and aligned ones (default: 48)"
    )
    pack.add_input_arguments(parser.add_argument_group("input"))
    pack.add_viewing_arguments(parser.add_argument_group("pictures"))


def run(args: argparse.Namespace) -> int:
    from torch_i1.tools.ranks import join_ranks

    _complete_call(args)
    with join_ranks(args.distributed) as ranks, _one_torch_thread(), ExitStack() as files:
        # Opened first, so that a bad path fails before the work.
        outputs = [files.enter_context(replacing(path)) for path in (args.table, args.report) if ranks.is_first]
        aligned, packed = _align(args, ranks)
        if not ranks.is_first:
            return 0
        verdicts = _write_findings(args, aligned, *outputs)
        files.close()
        aligned.clean_up()
        return _report(args, packed, aligned.settings.roles, verdicts)


def _complete_call(args: argparse.Namespace) -> None:
    """Fills in the paths that were left out, and refuses flags that do not go together."""
    from torch_i1.storage.staging import output_folder

    output_folder(args.out)
    # Beside the dataset and not in it, where `datasets` would take a table for the data.
    stem = (
        args.out.rstrip(os.sep) if os.path.basename(args.out.rstrip(os.sep)).strip(".") else os.path.abspath(args.out)
    )
    args.table, args.report = args.table or f"{stem}-alignment.csv", args.report or f"{stem}-alignment.html"
    for path, suffixes in ((args.table, (".csv", ".parquet")), (args.report, (".html", ".htm"))):
        if not path.lower().endswith(suffixes):
            raise ConfigError(f"{path} must end in {' or '.join(suffixes)}.")
    if args.rejected == "mask" and args.border == "crop":
        raise ConfigError("--rejected mask needs the mask, which --border crop does not store. Choose keep or drop.")
    if args.method == "lines" and args.model != "shift":
        raise ConfigError(f"--method lines needs --model shift. Leave it out: --model {args.model} fits drawings too.")
    if args.worst > _MOST_SHOWN:
        raise ConfigError(f"--worst must be at most {_MOST_SHOWN}. The table has every pair.")
    with suppress(OSError):  # Opening the files then says what is wrong.
        Path(stem).expanduser().parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """The command's own threads fill the cores."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _device(name: str, ranks: "Ranks") -> "torch.device":
    """Under torchrun, ``cuda`` is each rank's own GPU."""
    import torch

    from torch_i1.engine.stages.device import check_device

    device = check_device(name)
    if device.type == "cuda" and device.index is None:
        place = int(os.environ.get("LOCAL_RANK", ranks.rank)) if ranks.size > 1 else 0
        return torch.device("cuda", place % torch.cuda.device_count())
    return device


def _align(args: argparse.Namespace, ranks: "Ranks") -> "tuple[AlignedPartitions, PackResult]":
    from torch_i1.align import Align
    from torch_i1.tools.aligning.pairs import Roles, Settings
    from torch_i1.tools.aligning.partitions import AlignedPartitions
    from torch_i1.tools.aligning.records import lossless_encoder
    from torch_i1.tools.packing.inputs import Inputs
    from torch_i1.tools.source import CommandSource

    # A dataset's further pictures then come as plain features. They keep their bytes, and some records may lack them.
    source = CommandSource(access_settings(args, {"schema": {"extra_images": (), "masks": ()}}))
    viewing, device = pack.viewing_of(args), _device(args.device, ranks)
    with pack.open_packer(args, ranks, lossless_encoder(viewing, source.max_pixels), "Aligning") as packer:
        with ranks.warning_once():
            inputs = Inputs(args.inputs, source, pack.choices_of(args), args.out).partitions
            roles = Roles.choose(inputs, args.guide, args.target, args.with_target)
        settings = Settings(
            roles=roles,
            align=Align(model=args.model, method=args.method, max_shift=args.max_shift),
            rejected=args.rejected,
            border=args.border,
            viewing=viewing,
            max_pixels=source.max_pixels,
        )
        table = Path(args.table).expanduser()
        folder = table.with_name(f".{table.name[:64]}.unfinished")
        aligned = AlignedPartitions(inputs, settings, folder, device=device, threads=args.threads, shown=args.worst)
        return aligned, packer.run(aligned.partitions)


def _write_findings(
    args: argparse.Namespace, aligned: "AlignedPartitions", table: TextIO, page: TextIO
) -> Counter[bool]:
    """Returns how many pairs have each verdict."""
    from torch_i1.tools.aligning.findings import Worst
    from torch_i1.tools.aligning.report import render_report
    from torch_i1.tools.aligning.table import write_csv, write_parquet

    worst, verdicts = Worst(args.worst), Counter[bool]()

    def counting(rows: "Iterable[Row]") -> "Iterator[Row]":
        for row in rows:
            verdicts[row.aligned] += 1
            yield row

    (write_csv if args.table.lower().endswith(".csv") else write_parquet)(table, counting(aligned.rows(worst)))
    page.write(render_report(worst, f"Alignment of {args.out}", _summary(args, verdicts), verdicts))
    return verdicts


def _summary(args: argparse.Namespace, verdicts: Counter[bool]) -> str:
    fate = {"keep": "kept unmoved", "mask": "kept with no valid pixel", "drop": "dropped"}[args.rejected]
    rejected = f" Rejected, and {fate}: {verdicts[False]:,}." * bool(verdicts[False])
    return f"Aligned {verdicts[True]:,} of {counted(verdicts.total(), 'pair')}, with --model {args.model}.{rejected}"


def _report(args: argparse.Namespace, packed: "PackResult", roles: "Roles", verdicts: Counter[bool]) -> int:
    from torch_i1.tfrecord.schema import Schema
    from torch_i1.tools.aligning.records import MASK
    from torch_i1.tools.inspecting.roles import as_code, can_be_yielded

    outcome, shards, size = packed.outcome, len(packed.shards), sum(shard.size for shard in packed.shards)
    if args.json:
        findings = {"aligned": verdicts[True], "rejected": verdicts[False], "table": args.table, "report": args.report}
        written = {"folder": args.out if shards else None, "shards": shards, "bytes": size, "records": outcome.records}
        say_json(**written, **findings, problems=list(map(asdict, outcome.problems)))
    else:
        say(_summary(args, verdicts), f"{args.table} lists the pairs, and {args.report} shows the worst.")
    if not shards:
        raise I1Error(f"No pair is left, so {args.out} was not written.")
    if not args.json:
        moved = filter(can_be_yielded, (roles.guide, roles.target, *roles.followers))
        schema = Schema(extra_images=[name for name in moved if name != MASK], masks=[MASK] * (args.border == "mask"))
        where = ' and where="aligned = 1"' * (args.rejected == "keep" and verdicts[False] > 0)
        done = f"Wrote {counted(outcome.records, 'record')} to {args.out}"
        say(f"{done}: {counted(shards, 'shard')}, {byte_size(size)}.{left_out(outcome.problems)}")
        say(f"Load it with schema={as_code(schema) or 'Schema()'}{where}.")
    return int(bool(outcome.problems))
