import itertools

import pytest
import torch
from torchdata.nodes import BaseNode, Loader, Mapper, ParallelMapper, Prefetcher

from tests.support.data import captions_of, make_dataset, names, numbers, pixels_of, rows
from torch_i1 import ConfigError, I1Dataset, TooManyErrors, pipes
from torch_i1.pipes import (
    CaptionSampler,
    ExampleDecoder,
    FsspecOpener,
    MapSamples,
    PoolShuffler,
    RecordSplitter,
    ResizeCrop,
    ShardLister,
    SpanPlanner,
    ToDevice,
)

PLANS = {
    "no planner": None,
    "global": {},
    "stream": {"order": "stream"},
    "stream, no pool": {"order": "stream"},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("data"), [14, 0, 19])


def columns(source, plan="global", **lister_options):
    node = ShardLister(source, **lister_options)
    if PLANS[plan] is not None:
        node = SpanPlanner(node, batch_size=5, **PLANS[plan])
    node = RecordSplitter(FsspecOpener(node), batch_size=5)
    return ExampleDecoder(PoolShuffler(node) if plan == "stream" else node)


def batches(node):
    return ResizeCrop(CaptionSampler(node), size=(4, 8), crop="random")


class KeepEven(BaseNode):
    """A user's own node, which knows nothing of ours."""

    def __init__(self, upstream):
        super().__init__()
        self.upstream = upstream

    def reset(self, initial_state=None):
        super().reset(initial_state)
        self.upstream.reset(initial_state and initial_state["upstream"])

    def get_state(self):
        return {"upstream": self.upstream.state_dict()}

    def next(self):
        chunk = next(self.upstream)
        keep = [int(name) % 2 == 0 for name in chunk["name"]]
        return {name: list(itertools.compress(column, keep)) for name, column in chunk.items()}


def test_the_pipes_are_torchdata_nodes():
    assert {name for name in pipes.__all__ if not issubclass(getattr(pipes, name), BaseNode)} == {"Record", "Span"}


@pytest.mark.parametrize("order", ["global", "stream"])
def test_a_chain_built_by_hand_equals_the_dataset_in_each_epoch(folder, order):
    loader = Loader(batches(columns(folder, order)))
    dataset = I1Dataset(folder, size=(4, 8), crop="random", batch_size=5, order=order)
    for epoch in range(3):
        dataset.set_epoch(epoch)
        assert rows(loader) == rows(dataset)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_the_shortest_chain_reads_files_in_order(tmp_path, compression):
    make_dataset(tmp_path, [14, 0, 19], compression=compression)
    chain = ResizeCrop(columns(tmp_path, "no planner"), size=None, dtype=torch.uint8)
    found = list(Loader(chain))
    assert [len(batch["name"]) for batch in found] == [5] * 6 + [3]
    assert [captions for batch in found for captions in batch["caption"]] == list(map(captions_of, range(33)))
    images = torch.cat([batch["image"] for batch in found]).permute(0, 2, 3, 1).numpy()
    assert all((image == pixels_of(number)).all() for number, image in enumerate(images))


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("between", [lambda node: node, KeepEven, lambda node: Prefetcher(node, 2)])
def test_torchdatas_loader_resumes_a_chain_from_every_step(folder, plan, between):
    def make():
        return Loader(batches(between(columns(folder, plan))))

    loader, found, states = make(), [], []
    for _ in range(2):
        for batch in loader:
            found.append(batch)
            states.append(loader.state_dict())
    assert sorted(numbers(found)) == sorted(2 * list(range(0, 33, 2 if between is KeepEven else 1)))
    for done, state in enumerate(states[:-1], 1):
        loader = make()
        loader.load_state_dict(state)
        assert rows(itertools.islice(itertools.chain(loader, loader), len(found) - done)) == rows(found[done:])


def test_torchdatas_own_mappers_fit_between_the_pipes(folder):
    def shout(chunk):
        return chunk | {"caption": [[caption.upper() for caption in each] for each in chunk["caption"]]}

    chain = Mapper(batches(ParallelMapper(columns(folder), shout, num_workers=2)), lambda batch: batch["caption"])
    plain = [[caption.upper() for caption in batch["caption"]] for batch in Loader(batches(columns(folder)))]
    assert list(Loader(chain)) == plain


def test_map_samples_works_before_and_after_decoding(folder):
    node = MapSamples(columns(folder), lambda sample: sample | {"count": len(sample["caption"])})
    node = MapSamples(batches(node), lambda sample: sample | {"mean": sample["image"].mean()})
    for batch in Loader(node):
        assert batch["count"].tolist() == [3] * len(batch["name"])
        assert torch.allclose(batch["mean"], batch["image"].mean((1, 2, 3)), atol=1e-6)


def test_a_filler_passes_through_map_samples_but_not_through_a_foreign_node(tmp_path):
    make_dataset(tmp_path, [20], changes={6: {"image": b"broken"}})
    marked = MapSamples(columns(tmp_path, on_error="skip"), lambda sample: sample | {"name": sample["name"] + "!"})
    filled = names(Loader(batches(marked)), fillers=True)
    assert (len(filled), set(filled)) == (20, {f"{n}!" for n in range(20) if n != 6})
    dropped = names(Loader(batches(Mapper(columns(tmp_path, on_error="skip"), dict))), fillers=True)
    assert sorted(map(int, dropped)) == [n for n in range(20) if n != 6]


def test_a_batch_lost_behind_a_foreign_node_is_an_error_where_ranks_would_part(tmp_path):
    make_dataset(tmp_path, [4], changes={0: {"image": b"broken"}})
    plan = SpanPlanner(ShardLister(tmp_path, on_error="skip"), batch_size=1, shuffle=False, rank=0, world_size=2)
    with pytest.raises(TooManyErrors, match="out of step"):
        list(Loader(batches(Mapper(ExampleDecoder(RecordSplitter(FsspecOpener(plan))), dict))))


def test_to_device_converts_uint8_as_the_decoder_does(folder):
    late = ToDevice(ResizeCrop(columns(folder), size=8, dtype=torch.uint8), "cpu", dtype=torch.float16)
    assert rows(Loader(late)) == rows(Loader(ResizeCrop(columns(folder), size=8, dtype=torch.float16)))


def test_a_closed_chain_says_so_and_can_be_reset(folder):
    chain = batches(columns(folder))
    next(chain)
    chain.close()
    with pytest.raises(ConfigError, match="closed"):
        next(chain)
    chain.reset()
    assert sorted(numbers(chain)) == list(range(33))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda folder: FsspecOpener(folder), "takes the node before it"),
        (lambda folder: RecordSplitter(ShardLister(folder)), "must follow an FsspecOpener"),
        (lambda folder: PoolShuffler(RecordSplitter(FsspecOpener(ShardLister(folder)))), "SpanPlanner"),
        (lambda folder: FsspecOpener(ShardLister(folder, split="train[:5]")), "slice needs a SpanPlanner"),
        (lambda folder: ExampleDecoder(FsspecOpener(ShardLister(folder))), "must follow a RecordSplitter"),
        (lambda folder: ResizeCrop(RecordSplitter(FsspecOpener(ShardLister(folder)))), "must follow an ExampleDecoder"),
        (lambda folder: CaptionSampler(batches(columns(folder))), '"origin" column'),
        (lambda folder: batches(Mapper(columns(folder), lambda chunk: chunk | {"name": []})), "rows"),
    ],
)
def test_a_chain_that_cannot_work_is_told_why(folder, build, message):
    with pytest.raises(ConfigError, match=message):
        next(build(folder))
