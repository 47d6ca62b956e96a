"""Who runs what, and which settings each peer may choose from."""

from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks._data import Format
from benchmarks.peers.environments import OWN, RELEASED
from benchmarks.peers.job import Method, Settings


@dataclass(frozen=True)
class Contender:
    label: str
    environment: str
    entry: str
    candidates: Callable[[int], list[Settings]] = lambda cores: [{}]
    """The settings to try on this many cores."""
    method: Method = "steady"
    cores: int | None = None
    """How many of the cores it gets. By default, all."""
    format: Format | None = None
    """In the place of the workload's."""
    for_jpeg: Settings = field(default_factory=dict)
    """Settings that make JPEGs quicker and less exact. With them, its pixels need only be like Pillow's."""


@dataclass(frozen=True)
class Workload:
    title: str
    contenders: tuple[str, ...]
    stored_size: int = 256
    size: int = 256
    format: Format = "PNG"
    records: int = 2048
    stored_width: int | None = None
    warm_up: float = 1.0
    stretch: float = 1.0
    """A factor on the timed seconds."""
    repeats: int = 1
    """A factor on the rounds."""
    shortlist: tuple[str, int] | None = None
    """A quicker workload, and how many of a peer's best settings there are tried here."""


def _tf_data_settings(cores: int) -> list[Settings]:
    return [
        {"parallel_calls": "auto", "normalise": "sample"},
        {"parallel_calls": "auto", "normalise": "batch"},
        {"parallel_calls": cores, "normalise": "sample", "intra_op_threads": 1},
        {"parallel_calls": 4 * cores, "normalise": "sample", "intra_op_threads": 1},
        {"parallel_calls": 2 * cores, "normalise": "batch", "intra_op_threads": 1},
    ]


def _dali_settings(cores: int) -> list[Settings]:
    return [
        {"num_threads": cores, "normalise": "crop_mirror_normalize"},
        {"num_threads": cores, "normalise": "normalize"},
        {"num_threads": cores, "normalise": "lookup_table"},
        {"num_threads": 2 * cores, "normalise": "normalize"},
        {"num_threads": cores, "normalise": "normalize", "exec_dynamic": False},
    ]


def _worker_settings(cores: int) -> list[Settings]:
    return [
        {"num_workers": cores, "normalise": "sample"},
        {"num_workers": cores, "normalise": "batch"},
        {"num_workers": cores, "normalise": "consumer"},
        {"num_workers": cores, "normalise": "consumer", "torch_threads": cores},
        {"num_workers": cores + 1, "normalise": "consumer"},
        {"num_workers": 2 * cores, "normalise": "consumer"},
    ]


def _only(**settings: object) -> Callable[[int], list[Settings]]:
    return lambda cores: [settings]


_I1_LOADER = OWN, "i1:with_i1_loader"

CONTENDERS = {
    "i1loader": Contender("I1Loader", *_I1_LOADER),
    "plain": Contender("DataLoader(I1Dataset)", OWN, "i1:with_data_loader", _only(num_workers=2)),
    "tf.data": Contender("tf.data", "tensorflow", "tf_data:batches", _tf_data_settings, for_jpeg={"fast_idct": True}),
    "dali": Contender("DALI on the CPU", "dali", "dali:batches", _dali_settings, for_jpeg={"fast_idct": True}),
    "pillow": Contender("DataLoader over Pillow", "pillow", "pillow:batches", _worker_settings),
    "webdataset": Contender("WebDataset", "pillow", "web_dataset:batches", _worker_settings),
    "inflate": Contender("Limit: inflating alone", OWN, "inflate:batches"),
    "libjpeg": Contender("Limit: libjpeg-turbo alone", "libjpeg", "libjpeg:batches"),
    "released": Contender("I1Loader of version 0.1", RELEASED, "i1:with_i1_loader"),
    "packed": Contender("I1Loader on pack's PNGs", *_I1_LOADER, format="packed"),
    "16-threads": Contender("16 threads", *_I1_LOADER, _only(threads=16)),
    # One thread on two cores has the second for reading and parsing, so it is not half of two threads.
    "one-thread": Contender("One thread, one core", *_I1_LOADER, _only(threads=1), cores=1),
    "one-thread-two-cores": Contender("One thread, two cores", *_I1_LOADER, _only(threads=1), cores=2),
    "two-threads": Contender("Two threads, two cores", *_I1_LOADER, _only(threads=2), cores=2),
    "py-spy": Contender("I1Loader under py-spy", *_I1_LOADER, method="gil"),
    # On busy cores a thread is often put aside with the GIL in its hand. With a core to spare it seldom is.
    "py-spy-spare-core": Contender("The same, a core to spare", *_I1_LOADER, _only(threads=1), method="gil"),
    "gil-mixture": Contender("A mixture", *_I1_LOADER, _only(mixed=True), method="gil clock"),
    "gil-stream": Contender("The stream order", *_I1_LOADER, _only(order="stream"), method="gil clock"),
    "gil-buckets": Contender("Buckets", OWN, "i1:with_buckets", method="gil clock"),
    "gil-join": Contender("A join and a filter", OWN, "i1:with_join", method="gil clock"),
    "slow-reads": Contender("I1Loader, 5 ms a read", *_I1_LOADER, method="slow reads"),
    "warm-pass": Contender("One pass, warm cache", *_I1_LOADER, _only(repeat=False), method="warm pass"),
    "cold-pass": Contender("One pass, cold cache", *_I1_LOADER, _only(repeat=False), method="cold pass"),
}
PEERS = ("tf.data", "dali", "pillow", "webdataset")
LIMIT = "inflate"
LIMITS = (LIMIT, "libjpeg")
FEATURES = ("gil-mixture", "gil-stream", "gil-buckets", "gil-join")

_EVERYONE = ("i1loader", *PEERS, LIMIT)
_FOR_JPEG = ("i1loader", *PEERS, "libjpeg")

WORKLOADS = {
    "png256": Workload("256 px PNG", ("i1loader", "plain", *PEERS, LIMIT)),
    "png512": Workload("512 px PNG", _EVERYONE, 512, 512, records=512, warm_up=1.5, shortlist=("png256", 2)),
    "png1024": Workload("1024 px PNG", _EVERYONE, 1024, 1024, records=256, warm_up=4.0, shortlist=("png512", 1)),
    "resize": Workload(
        "512 px PNG resized to 256", ("i1loader", "pillow"), 512, records=512, warm_up=1.5, shortlist=("png256", 2)
    ),
    "jpeg": Workload("256 px JPEG", _FOR_JPEG, format="JPEG"),
    "jpeg-large": Workload(
        "1365 x 1024 JPEG to 256 px, scaled",
        _FOR_JPEG,
        1024,
        format="JPEG",
        records=256,
        stored_width=1365,
        warm_up=2.0,
        shortlist=("jpeg", 2),
    ),
    # One round's ratio strays by a tenth, which is more than these two workloads' margins.
    "jpeg-limit": Workload("Beside libjpeg-turbo, 256 px JPEG", ("i1loader", "libjpeg"), format="JPEG", repeats=4),
    "released": Workload("Beside version 0.1, 256 px PNG", ("i1loader", "released", "packed"), repeats=4),
    "memory": Workload("Memory, 256 px PNG", ("16-threads",)),
    # The target is within a tenth of the ideal, and one round's ratio strays by more than that.
    "threads": Workload("Threads, 256 px PNG", ("one-thread", "one-thread-two-cores", "two-threads"), repeats=5),
    "gil": Workload("The GIL, 256 px PNG", ("py-spy", "py-spy-spare-core"), stretch=2.0),
    "features": Workload("The GIL with other features, 256 px PNG", FEATURES),
    "storage": Workload("Storage, 256 px PNG", ("i1loader", "slow-reads", "warm-pass", "cold-pass")),
}
