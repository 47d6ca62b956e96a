"""Draw a contact sheet of samples that the loader yields, with their names, keys and captions.

It shows the first samples, those of a --name, or the step that comes --ahead of a saved --state.
An .html page stands alone, and has the whole captions as text. A .png shortens long ones.
With --config it shows your training data: that file's selection, buckets, crop, transform and caption policy.
Pairs that alignment rejects are marked in red: that of --align or the config, or else an earlier `torch-i1 align`.

--state takes JSON, a torch.save file or a pickle with the state anywhere in it, such as Lightning's .ckpt; or a
checkpoint's folder from Hugging Face's Trainer, accelerate or torch.distributed.checkpoint. No weights are read, and
nothing that a pickle names is imported or called. With gradient accumulation, --ahead counts batches.
The global order skips straight to that step, and leaves out the fillers that pad a pass. The stream order reads and
decodes all batches up to it, for the ranks whose states are given, so --rank saves time there.

Without a state, the stream order uses a buffer of 32 MB unless the config sets buffer_bytes, and so shows other records
than a job starts with. With buckets, it shows the first four samples of each of rank 0's batches.
A sheet has at most 1,024 samples. A .png uses the system's fonts, and scales down pictures of over 512 pixels.
"""

import argparse
import contextlib
import itertools
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TextIO

from torch_i1.cli.arguments import add_batches, add_json, add_rules, add_source, source_of, whole
from torch_i1.cli.console import counted, progress, say, say_json
from torch_i1.cli.files import replacing
from torch_i1.errors import ConfigError, I1Error
from torch_i1.text.captions import POLICIES

if TYPE_CHECKING:
    from torch_i1.sources.survey import Survey
    from torch_i1.tools.preview.cards import Card

EXAMPLE = """
torch-i1 preview data/pexels -o sheet.html
torch-i1 preview --config train.yaml -o sheet.png --count 12
torch-i1 preview --config train.yaml --state checkpoint.pt --ahead 37 --world-size 8 -o spike.html
"""
_USUAL_SAMPLES, _MOST_SAMPLES = 24, 1024
# The stream order fills its buffer before it yields, and a preview should not download half a gigabyte.
_BUFFER_BYTES = 32 * 10**6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_rules(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="a .png or .html file")
    parser.add_argument("--count", type=whole(1), metavar="N", help="samples to show (default: 24, or a whole step)")
    parser.add_argument("--columns", type=whole(1), metavar="N", help="of a .png")
    add_json(parser)
    add_batches(parser)
    unset: dict[str, Any] = {"default": argparse.SUPPRESS}
    parser.add_argument(
        "--caption", choices=[*POLICIES, "all"], help="which caption to show (default: short2)", **unset
    )
    parser.add_argument("--crop", choices=("center", "random"), help="(default: center)", **unset)
    parser.add_argument("--flip", action="store_true", help="mirror half of the images", **unset)
    parser.add_argument("--seed", type=int, help="(default: 0)", **unset)
    parser.add_argument("--no-shuffle", dest="shuffle", action="store_false", help="show the first records", **unset)
    parser.add_argument("--align", choices=("affine", "similarity", "shift"), help="align the pairs under this model")
    group = parser.add_argument_group("other samples than the first")
    group.add_argument("--name", action="append", metavar="NAME", help="a record's name or key; may be repeated")
    group.add_argument(
        "--state", action="append", metavar="FILE", help="a saved state or a checkpoint; repeat it for each rank's"
    )
    group.add_argument("--state-key", metavar="KEY", help="where in the checkpoint, if it holds several states")
    group.add_argument("--ahead", type=whole(1), metavar="N", help="the Nth step after the state, or the start")
    group.add_argument("--rank", type=whole(0), dest="only_rank", metavar="N", help="only this rank's samples")
    group.add_argument("--repeat", action=argparse.BooleanOptionalAction, help="as the job had it", **unset)
    group.add_argument("--no-strict", action="store_true", help="the job loaded the state with strict=False")


def run(args: argparse.Namespace) -> int:
    _check_call(args)
    from torch_i1.tools.inspecting.roles import guess_schema, survey_some

    source = source_of(args)
    with replacing(args.output) if args.output else contextlib.nullcontext() as file:
        listings = [source.list(part) for part in source.parts]
        survey = survey_some(source, listings)
        schema = guess_schema(survey, source.settings.get("schema", {}))
        title = " + ".join(listing.label for listing in listings)
        if file and (getattr(source.parts[0], "schema", None) or schema).image is None:
            raise ConfigError(f"{title} has no feature that holds images. `torch-i1 info` lists its features.")
        settings = {"on_error": "skip", **source.settings, "schema": schema}
        settings |= _judging(
            args.align, settings, survey, has_own_schemas=any(getattr(part, "schema", None) for part in source.parts)
        )
        cards, what, skipped = _step(args, settings) if _wants_step(args) else _samples(args, settings)
        if not cards:
            raise I1Error(f"{title} has no sound record to show.")
        if file:
            _draw(file, args, cards, title, [what, f"caption={settings.get('caption', 'short2')}"])
    if args.json:
        fields = ("name", "key", "source", "rank", "filler", "rejected", "captions")
        samples = [{field: getattr(card, field) for field in fields} for card in cards]
        say_json(output=args.output, samples=samples, skipped=skipped)
        return int(bool(skipped))
    if _wants_step(args) or not file:
        say(
            *(
                f"{card.place_text:9}  {card.key:34}  {card.name}{'  rejected' * bool(card.rejected)}".strip()
                for card in cards
            )
        )
    if file:
        say(f"Wrote {counted(len(cards), 'sample')} to {args.output}.{_rejections(cards)}")
    if skipped:
        say(f"Skipped {counted(skipped, 'bad record')}. `torch-i1 verify --decode` lists them all.")
    return int(bool(skipped))


def _judging(model: str | None, settings: dict[str, Any], survey: "Survey", *, has_own_schemas: bool) -> dict[str, Any]:
    """The settings that give each sample its verdict, where there is one to be had."""
    schema, given = settings["schema"], settings.get("align")
    align = {} if given is True else None if given is False else given
    if model:
        if align is None and not schema.extra_images:
            raise ConfigError("--align needs pairs, and these records have one picture. `torch-i1 info` lists them.")
        # A mask that an earlier alignment has stored would be in the way of the new one's.
        schema = replace(schema, masks=[name for name in schema.masks if name != "valid"])
        if align is None:
            align = {"target": "edited" if "edited" in schema.extra_images else schema.extra_images[0]}
        return {"schema": schema, "align": {**align, "model": model} if isinstance(align, Mapping) else align}
    verdict = ("aligned", "align_score")
    is_stored = all(name in survey.features and survey.features[name].records == survey.records for name in verdict)
    if is_stored and align is None and not has_own_schemas:
        return {"schema": replace(schema, keep=tuple(dict.fromkeys((*schema.keep, *verdict))))}
    return {}


def _rejections(cards: "list[Card]") -> str:
    count = sum(bool(card.rejected) for card in cards)
    return f" Rejected by alignment, and marked in red: {count:,}." if count else ""


def _wants_step(args: argparse.Namespace) -> bool:
    return bool(args.state or args.ahead)


def _check_call(args: argparse.Namespace) -> None:
    if args.output is None and not (args.json or args.name or _wants_step(args)):
        raise ConfigError("Name the sheet's file with -o, or pass --json for the names and keys alone.")
    if args.output is not None and os.path.splitext(args.output)[1].lower() not in (".png", ".html", ".htm"):
        raise ConfigError(f"{args.output} must end in .png or .html.")
    if (args.count or 0) > _MOST_SAMPLES:
        raise ConfigError(f"--count must be at most {_MOST_SAMPLES:,}. `torch-i1 export` writes all pictures.")
    if args.name and _wants_step(args):
        raise ConfigError("--name shows a record wherever it comes. Leave out --state and --ahead.")
    if args.name and args.align:
        raise ConfigError("--name shows a record as dataset.get() gives it, with no alignment. Leave out --align.")
    if (args.only_rank is not None and not _wants_step(args)) or (
        (args.state_key or args.no_strict) and not args.state
    ):
        raise ConfigError("--rank needs --state or --ahead, and --state-key and --no-strict need --state.")


def _samples(args: argparse.Namespace, settings: dict[str, Any]) -> "tuple[list[Card], str, int]":
    """The first samples, or the named ones. Also what they are, and how many bad records were skipped."""
    from torch_i1.tools.preview.cards import card_of, first_cards, open_loader

    count, bucketed = args.count or _USUAL_SAMPLES, bool(settings.get("buckets"))
    # Which buckets there are depends on the global batch. Otherwise none of these changes the global order.
    batches = {"batch_size": settings.get("batch_size", 4), "world_size": settings.get("world_size", 1)}
    if not bucketed:
        batches = {"batch_size": min(count, 32), "world_size": 1}
    settings = {
        "buffer_bytes": _BUFFER_BYTES,
        **settings,
        **batches,
        "remainder": "uneven",
        "num_workers": 0,
        "rank": 0,
    }
    settings["repeat"] = isinstance(settings["source"], Mapping) and len(settings["source"]) > 1
    with open_loader(settings) as loader:
        if args.name:
            return [card_of(loader.dataset.get(name), loader) for name in args.name], "by name", 0
        cards = _take(first_cards(loader, bucketed=bucketed), count)
    order = f"seed {settings.get('seed', 0)}" if settings.get("shuffle", True) else "not shuffled"
    return cards, order, loader.stats().skipped


def _take(cards: "Iterable[Card]", count: int) -> "list[Card]":
    with progress("Loading", count, unit="sample", iterable=itertools.islice(cards, count)) as bar:
        return list(bar)


def _step(args: argparse.Namespace, settings: dict[str, Any]) -> "tuple[list[Card], str, int]":
    from torch_i1.tools.preview.state_files import read_states

    states, ahead = read_states(args.state or [], args.state_key), args.ahead or 1
    from torch_i1.tools.preview.steps import StepFinder

    with progress("Loading", unit="batch") as bar:
        finder = StepFinder(
            settings=settings,
            states=states,
            ahead=ahead,
            rank=args.only_rank,
            strict=not args.no_strict,
            advance=bar.update,
        )
        cards = list(itertools.islice(finder.cards(), args.count))
    if args.output and len(cards) > _MOST_SAMPLES:
        warnings.warn(
            f"A sheet shows {_MOST_SAMPLES:,} of the step's samples. Choose others with --rank.", stacklevel=1
        )
    return (
        cards[: _MOST_SAMPLES if args.output else None],
        f"step {ahead:,} after {(args.state or ['the start'])[0]}",
        0,
    )


def _draw(file: TextIO, args: argparse.Namespace, cards: "list[Card]", title: str, facts: list[str]) -> None:
    from torch_i1.tools.preview.cards import shrink_to_fit

    cards, factor = shrink_to_fit(cards)
    pairs = [" | ".join(cards[0].pictures)] * (len(cards[0].pictures) > 1)
    subtitle = ", ".join(
        [counted(len(cards), "sample"), *facts, *pairs, *[f"at 1/{factor} of their size"] * (factor > 1)]
    )
    if args.output.lower().endswith(".png"):
        from torch_i1.tools.preview.sheet import render_sheet

        render_sheet(cards, title, subtitle, args.columns).save(file.buffer, "PNG")
    else:
        from torch_i1.tools.preview.page import render_page

        file.write(render_page(cards, title, subtitle))
