"""Find token ids outside the embedding table, unknown tokens and cut captions, before a run does.

SOURCE is a dataset, whose captions go through --tokenizer; or token files, a folder of them or a glob.
With --config, arguments of the form key=value override the file's keys.

The status is 0 if all is clean, 1 if ids are out of range or something could not be checked,
and 2 for a wrong call or configuration.

Cut sequences, empty captions and unknown tokens are counted, and do not change the status. The totals' `ids`, `lengths`
and `cut` cover every caption, and the rest cover those that the caption policy can draw. `whole` is the least
max_length that cuts no more than 5% and 1% of those. Each source of a mixture has totals of its own. One whose weight
is always 0 is checked only if a table is written. A config's transform is not run.

--table has the columns name, tokens, truncated, unknown, empty, out_of_range and records. Records of one name share a
row with the worst of their values, and one that could not be checked has NULLs. A record without a name has its key
there, for exclude=. With {source} in the file's name, each source of a mixture gets a table of its own.
"""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch_i1.cli import arguments
from torch_i1.cli.files import replacing
from torch_i1.errors import ConfigError
from torch_i1.text.captions import POLICIES

if TYPE_CHECKING:
    from torch_i1.audit import Sample
    from torch_i1.tools.audit.flow import Flow

EXAMPLE = """
torch-i1 check-tokens --config train.yaml --quiet --table audit.parquet
torch-i1 check-tokens data/pexels --tokenizer google-t5/t5-small --max-length 128 --list truncated
torch-i1 check-tokens train.bin --dtype uint16 --embedding-rows 50257
"""
_REPORT_START = re.compile(rb'\{\s*"version": \d+,\s*"samples"')
# Flags that are named after a flow's key, or the tokenizer's.
_FLOW_FLAGS = ("max_length", "codebook_size", "max_unknown", "caption", "feature", "dtype", "table")
_TOKENIZER_FLAGS = ("path", "model", "special_tokens", "trust_remote_code")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_source(parser)
    arguments.add_rules(parser)
    add, count = parser.add_argument_group("tokens").add_argument, arguments.whole(1)
    add("--tokenizer", dest="path", metavar="NAME", help="a Hub name or a folder")
    add("--max-length", type=count, metavar="N", help="longer sequences are cut (default for captions: 256)")
    add(
        "--embedding-rows", dest="codebook_size", type=count, metavar="N", help="ids must be below (default: --model's)"
    )
    add("--model", metavar="NAME", help="whose config.json gives the rows (default: the tokenizer's)")
    add("--special-token", dest="special_tokens", action="append", metavar="TEXT", help="add one; may be repeated")
    add("--trust-remote-code", action="store_true", default=None, help="let the tokenizer's own code run")
    add("--caption", choices=[*POLICIES, "all"], help="which a record gives the run (default: --config's, or all)")
    add("--max-unknown", metavar="SHARE", help="fail if more of the tokens are unknown, such as 0.01 (default: warn)")
    add("--feature", metavar="NAME", help="check the ids that records store in this feature, and not their captions")
    add("--dtype", metavar="TYPE", help="of the ids in flat .bin files, such as uint16")
    add = parser.add_argument_group("report").add_argument
    add("--samples", type=int, default=0, metavar="N", help="check N samples of each flow (default: all)")
    add("--seed", type=int, default=0, metavar="N", help="which samples --samples takes (default: 0)")
    add("--flow", action="append", metavar="NAME", help="check only this flow; may be repeated")
    add("--quiet", action="store_true", help="list only offenders, as is the default without --config")
    listed = ["truncated", "unknown", "empty", "all"]
    add("--list", action="append", choices=listed, default=[], help="list offenders and these; may be repeated")
    add("--json", metavar="FILE", help="also write the report as JSON; - is stdout")
    add("--table", metavar="FILE", help="write a row for each record, as .parquet or .csv, for join= and where=")


def run(args: argparse.Namespace) -> int:
    from torch_i1.cli.token_report import TextReport
    from torch_i1.tools.audit.report_file import ReportWriter
    from torch_i1.tools.audit.run import run_flows

    with contextlib.ExitStack() as stack:
        outputs: list[ReportWriter | TextReport] = []
        if args.json:
            file = sys.stdout if args.json == "-" else stack.enter_context(replacing(_report_path(args.json)))
            outputs.append(ReportWriter(file))
        if args.json != "-":
            outputs.append(text := TextReport())
            stack.callback(text.flush)
        is_listed = _listing(args)

        def add(sample: "Sample") -> None:
            for output in outputs if is_listed(sample) else ():
                output.add(sample)

        report = run_flows(_flows(args), add, progress=sys.stderr.isatty())
        for output in outputs:
            output.finish(report)
    return 0 if report.clean else 1


def _listing(args: argparse.Namespace) -> Callable[["Sample"], bool]:
    if "all" in args.list or (args.config and not args.quiet and not args.list):
        return lambda _: True
    return lambda sample: not sample.clean or any(getattr(sample, name) for name in args.list)


def _flows(args: argparse.Namespace) -> "list[Flow]":
    from torch_i1.config.document import Document
    from torch_i1.tools.audit.named_source import flow_for
    from torch_i1.tools.audit.plan import Flags, plan_flows

    # Without a config there is nothing to override, and paths such as `lang=en/*.parquet` have the sign too.
    overrides = [each for each in args.source if args.config and "=" in each]
    paths = [each for each in args.source if each not in overrides]
    flow, tokenizer = arguments.access_settings(args, _given(args, _FLOW_FLAGS)), _given(args, _TOKENIZER_FLAGS)
    flow.pop("max_pixels", None)  # No image is decoded.
    if roles := arguments.roles_of(args):
        flow["schema"] = roles
    config = args.config
    if paths or args.mix or not config:
        source = arguments.source_of(argparse.Namespace(**vars(args) | {"source": paths, "config": None}))
        flow["source"] = source.settings["source"]
        if not config:
            name, flow, tokenizer = flow_for(source, flow, tokenizer)
            config = {"flows": {name: None}}
    flags = Flags(args.section, flow, tokenizer)
    return plan_flows(Document(config, overrides), flags, args.flow, args.samples, args.seed)


def _given(args: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _report_path(path: str) -> str:
    """``--json clips.jsonl`` reads like a way to name an input, so only an earlier report is replaced."""
    path = os.path.expanduser(path)
    if os.path.isfile(path):
        with open(path, "rb") as file:
            head = file.read(64)
        if head and not _REPORT_START.match(head):
            raise ConfigError(f"--json would replace {path}, which is not a report. Choose another file, or remove it.")
    return path
