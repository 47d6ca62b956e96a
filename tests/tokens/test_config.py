from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf

from tests.support.audits import write
from tests.support.data import make_dataset, rows
from torch_i1 import Align, ConfigError, I1Dataset, I1Loader, Schema, Tokenize
from torch_i1.config import build_dataset
from torch_i1.config.values import convert

TEXT = """\
root: data
optimizer: {lr: '???', schedule: '${trainers_own_resolver:1}'}
data:
  source: ${root}/a   # café
  size: [8, 4]
  batch_size: 3
  dtype: bfloat16
  seed: 5
  num_workers: 0
"""
ARGUMENTS = {"size": (8, 4), "batch_size": 3, "dtype": torch.bfloat16, "seed": 5}


def recorded(source, *, size=None, batch_size=None, dtype=None, seed=None, tokenize=None):
    return {key: value for key, value in locals().items() if value is not None}


@pytest.mark.parametrize("form", [str, Path, OmegaConf.load, lambda path: OmegaConf.to_container(OmegaConf.load(path))])
@pytest.mark.parametrize("cls", [I1Dataset, I1Loader])
def test_a_config_gives_the_batches_of_the_same_arguments(cls, form):
    make_dataset("data/a", [7])
    built = cls.from_config(form(write("train.yaml", TEXT)))
    assert isinstance(built, cls)
    assert rows(built) == rows(I1Dataset("data/a", **ARGUMENTS))


@pytest.mark.filterwarnings("ignore:.*Windows-1252")
@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\t\n\t\n"),
        TEXT.replace("\n  ", "\n\u00a0\u00a0").replace("seed: ", "seed:\u00a0"),
        TEXT.replace("\n  ", "\n\t"),
        f"```yaml\n{TEXT}```",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert build_dataset(recorded, write("train.yaml", content)) == {"source": "data/a", **ARGUMENTS}


def test_overrides_reach_interpolations_and_arguments_win_over_both():
    config = OmegaConf.create(TEXT.replace("seed: 5", "seed: ???"))
    OmegaConf.set_struct(config, True)
    OmegaConf.set_readonly(config, True)
    overrides = ["root=other", "data.size.1=2", "data.batch_size=9", "data.dtype=torch.uint8", "new.key=1"]
    built = build_dataset(recorded, config, overrides=overrides, batch_size=1, seed=2)
    assert built == {"source": "other/a", "size": (8, 2), "batch_size": 1, "dtype": torch.uint8, "seed": 2}
    assert config.root == "data"


def test_a_mixtures_paths_may_have_dots_in_keys_and_overrides():
    config = {"data": {"source": {"./a/v1": 1, "./a/v1.5": 2, Path("b"): 3}}}
    built = build_dataset(recorded, config, overrides=["data.source../a/v1.5=7", "data.source[c/v2.0]=0.5"])
    assert built["source"] == {"./a/v1": 1, "./a/v1.5": 7, "b": 3, "c/v2.0": 0.5}


def test_a_section_may_be_nested_or_a_node_that_refers_outside_itself():
    config = OmegaConf.create({"root": "r", "train": {"input": {"source": "${root}/x", "size": (1, 2)}}})
    expected = {"source": "r/x", "size": (1, 2)}
    assert build_dataset(recorded, config, section="train.input") == expected
    assert build_dataset(recorded, config.train.input, section=None) == expected


def test_objects_in_a_dict_arrive_as_they_are(words):
    tokenize = Tokenize(words)
    built = build_dataset(recorded, {"data": {"source": "a", "tokenize": tokenize, "dtype": torch.half}})
    assert built["tokenize"] is tokenize and built["dtype"] is torch.half


def test_mappings_and_references_become_objects(words):
    make_dataset("a", [2], changes={n: {"title": "w7 w8", "score": [n]} for n in range(2)})
    write("my_steps.py", "def mark(sample, generator):\n    return sample | {'marked': 1}\n")
    data = {
        "source": "a",
        "size": 8,
        "batch_size": 2,
        "shuffle": False,
        "schema": {"caption": "title", "keep": ["score"]},
        "tokenize": {"path": words, "max_length": 5, "padding_side": "left"},
        "caption": "builtins:max",
        "transform": "my_steps:mark",
    }
    (batch,) = I1Loader.from_config(write("train.yaml", {"data": data}))
    assert batch["input_ids"].tolist() == [[0, 2, 7, 8, 3]] * 2
    assert (batch["score"].tolist(), batch["marked"].tolist()) == ([[0], [1]], [1, 1])
    assert convert("align", {"target": "after", "max_shift": 3}) == Align(target="after", max_shift=3)
    assert convert("schema", {"image": None}) == Schema(image=None)


def test_numbers_and_flags_may_come_from_the_environment(monkeypatch, words):
    monkeypatch.setenv("THREE", "3")
    three = "${oc.env:THREE}"
    data = {"source": {"3": three}, "size": three, "batch_size": three, "repeat": "True", "caption_dropout": "0.5"}
    make_dataset("3", [4])
    batch = next(iter(I1Dataset.from_config({"data": data | {"tokenize": {"path": words, "max_length": three}}})))
    assert (batch["image"].shape, batch["input_ids"].shape) == ((3, 3, 3, 3), (3, 3))
    assert convert("size", ["3", "4"]) == (3, 4)
    assert convert("align", {"max_shift": "3", "min_gap": "0.5"}) == Align(max_shift=3, min_gap=0.5)


def test_a_subclass_has_its_own_keys_and_its_parents():
    class Tagged(I1Dataset):
        def __init__(self, source, *, tag: "ForTypeCheckers", **options):  # noqa: F821
            super().__init__(source, **options)
            self.tag = tag

    data = Tagged.from_config({"data": {"source": make_dataset("a", [4]), "tag": "x", "batch_size": 2}})
    assert (data.tag, len(data)) == ("x", 2)


def test_the_sample_config_trains(t5):
    make_dataset("data/pexels", [3])
    path = Path(__file__).parents[2] / "examples/configs/train.yaml"
    with I1Loader.from_config(path, overrides=[f"data.tokenize.path={t5}", "data.size=8"], num_workers=0) as loader:
        assert next(iter(loader))["input_ids"].shape == (64, 256)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("data: {source: a, batchsize: 2}", [], "unknown key 'batchsize'. Did you mean 'batch_size'"),
        ("data: {source: a, Num Workers: 2}", [], "Did you mean 'num_workers'"),
        ("data: {source: a, schema: {imge: x}}", [], "Did you mean 'image'"),
        ("data: {source: a, tokenize: {path: a, max_len: 1}}", [], "Did you mean 'max_length'"),
        ("data: {source: a, align: {max_shfit: 1}}", [], "Did you mean 'max_shift'"),
        ("data: {source: a, dtype: bflot16}", [], "Did you mean 'bfloat16'"),
        ("data: {source: a, transform: 'no_such_module:f'}", [], "No module named 'no_such_module'"),
        ("data: {source: a, batch_size: many}", [], "train.yaml, section 'data': batch_size must be"),
        ("data: {source: a}", ["data.sed=1"], "Did you mean 'seed'"),
        ("data: {source: a}", ["seed=1"], "Did you mean 'data.seed'"),
        ("data: {source: a}", ["dat.seed=1"], "Did you mean 'data'"),
        ("data: {source: a}", ["data.seed"], "key=value"),
        ("data: {source: a}", ["data.size=[1"], "not valid YAML"),
        ("data: {source: [a]}", ["data.source.3=b"], "list of 1"),
        ("Data: {source: a}", [], "Did you mean 'Data'"),
        ("source: a", [], "section=None"),
        ("data: {seed: 1}", [], "no 'source'"),
        ("data:\n  source: ???", [], "leaves data.source open"),
        ("data:\n  source: ${nowhere}", [], "data.source.*nowhere"),
        ("data:\n  seed: 1\n\tsource: a", [], "line 3.*has a tab"),
        ('data:\n  source: "C:\\data"', [], "line 2.*backslash"),
        ("data: {source: ${root}/a}", [], "put quotes"),
        ("data:\n  source: a\n  source: b", [], "line 3.*duplicate key"),
        ("- a", [], "holds a list"),
        ("", [], "nothing in a section 'data'"),
    ],
)
def test_a_mistake_is_named_with_what_was_meant(text, overrides, message):
    make_dataset("a", [1])
    with pytest.raises(ConfigError, match=message):
        I1Loader.from_config(write("train.yaml", text), overrides=overrides)
