"""The commands with Sources, rules, schedules and buckets."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.commands.support import png, put
from tests.support.data import features_of, write_records
from tests.support.servers import serve_http
from torch_i1.tools.inspecting import selected

CONFIG = """
data:
  source:
    - {path: a, weight: {0: 1, 1000: 3}, where: score >= 10}
    - path: b
      weight: 1
      schema: {image: jpg, caption: text, name: id}
      join: {path: new.csv, on: id, captions: [better], missing: keep}
  exclude: gone.txt
  batch_size: 2
  repeat: true
  buckets: {shapes: [[8, 8], [6, 12]]}
"""


@pytest.fixture(autouse=True)
def data(in_scratch_folder):
    """In `a`, the odd records are twice as wide as high. Those of `b` are 5:4."""
    more = [{"score": n, "licence": "cc0" if n < 15 else "by"} | ({"rare": 0.5} if n == 20 else {}) for n in range(21)]
    write_records("a", [[features_of(n, shape=(8, 8 + n % 2 * 8)) | more[n] for n in range(21)]])
    write_records("b", [[{"jpg": png(n, (4, 5)), "text": "old", "id": f"b{n}"} for n in range(5)]])
    put({"train.yaml": CONFIG, "gone.txt": "11\nb0\nnobody\n", "new.csv": "id,better\nb1,new\n"})


def words(result):
    return [" ".join(line.split()) for line in result.out.splitlines()]


def test_info_shows_the_spread_of_sizes_and_columns(run):
    lines = words(run("info a --catalog"))
    assert lines[lines.index("columns, in 21 records:") + 1 :] == [
        "least 5% median 95% most",
        "width 8 8 8 16 16",
        "height 8 8 8 8 8",
        "width / height 1 1 1 2 2",
        "licence 'cc0' (15), 'by' (6)",
        "rare 0.5 0.5 0.5 0.5 0.5 (missing in 20)",
        "score 0 1 10 19 20",
    ]
    assert "columns, in a sample of 4 records (--catalog measures all):" in words(run("info a --samples 4"))


def test_the_spread_of_very_many_records_comes_from_some_of_them(run, monkeypatch):
    monkeypatch.setattr(selected, "_MOST_ROWS", 10)
    found = run("info a --catalog --json").json["sources"][0]["selected"]
    assert found["records"] == 21 and 3 < found["measured"] < 18


def test_info_says_what_a_config_selects_and_its_buckets(run):
    result = run("info --config train.yaml --world-size 2 -o buckets.png")
    lines = words(result)
    assert result.status == 0
    for line in [
        "selected 10 of 21; exclude removed 1, where removed 10",
        "share 50.0%, then 75.0% from 1,000 samples on",
        "selected 4 of 5; exclude removed 1, join removed 0",
        "score 10 10 15 20 20",
        "8 x 8 10 71.4% 8.0% 4",  # Six squares, and four pictures that lose a fifth.
        "12 x 6 4 28.6% 0.0% 0",
        "all 14 100.0% 5.7% 4",
    ]:
        assert line in lines
    assert "1 of 3 names match no record, such as 'nobody'" in result.out
    bars = (np.asarray(Image.open("buckets.png")) == (52, 110, 190)).all(axis=2)
    assert [bars[:224, x].sum() for x in (68, 172)] == pytest.approx([140, 140 * 4 / 10], abs=2)
    merged = run("info --config train.yaml --world-size 3 --json").json["buckets"]
    assert [each["records"] for each in merged["shapes"]] == [14] and "4 from (6, 12) to (8, 8)" in merged["notes"][0]


def test_flags_select_and_a_slice_counts_what_is_selected(run):
    found = run("info a --exclude gone.txt --where width>8 --split train[:3] --json").json["sources"][0]["selected"]
    assert (found["records"], found["removed"]) == (3, {"exclude": 1, "where": 11, "slice": 6})
    assert found["columns"]["score"]["quantiles"][::4] == [1, 5]
    assert "--where does not apply to 1 of the sources" in run("info --config train.yaml --where width>0").err
    assert "needs --buckets" in run("info a -o buckets.png").err
    assert len(run("info a --buckets --size 256 --json").json["buckets"]["shapes"]) == 2


def test_a_remote_selection_is_judged_on_the_sample_unless_the_catalog_is_asked_for(run):
    with serve_http("a") as server:
        assert "selected 2 of the sample's 4; where removed 2" in words(
            run("info --samples 4 --where width>8", server.url)
        )
        assert "selected 10 of 21; where removed 11" in words(run("info --catalog --where width>8", server.url))


SELECTED = ["10", *map(str, range(12, 21)), "b1", "b2", "b3", "b4"]


def test_export_writes_only_what_is_selected_with_its_joined_captions(run, caplog):
    assert run("export --config train.yaml out").status == 0
    rows = [json.loads(line) for line in Path("out/metadata.jsonl").read_text().splitlines()]
    assert [row["image_name"] for row in rows] == SELECTED
    assert [row["caption"] for row in rows[-4:-2]] == [["new"], ["old"]]
    assert "10 of 21 records are selected; exclude removed 1, where removed 10" in caplog.text


def test_the_other_commands_take_the_same_config(run):
    assert {each["name"] for each in run("preview --config train.yaml --count 80 --json").json["samples"]} == {
        *SELECTED
    }
    for command in ("verify --decode", "index"):
        result = run(f"{command} --config train.yaml --json")
        assert (result.status, [each["records"] for each in result.json["sources"]]) == (0, [21, 5])
    bench = run("bench --config train.yaml --seconds 0.02 --threads 1 --workers 0 --json")
    assert (bench.status, bench.json["skipped"]) == (0, 0) and bench.json["decoding_images_per_second"] > 0


def test_sources_without_weights_are_one_pass(run):
    put({"pass.yaml": "data: {source: [{path: a, where: score < 2}, {path: a, split: 'train[20:]'}], size: 8}"})
    assert sorted(each["name"] for each in run("preview --config pass.yaml --json").json["samples"]) == ["0", "1", "20"]
    assert [
        each["selected"]["records"] for each in run("info --config pass.yaml --catalog --json").json["sources"]
    ] == [2, 1]
    assert run("bench --config pass.yaml --batch-size 2 --seconds 0.02 --threads 1 --workers 0").status == 0


def test_info_gives_each_sources_warnings_and_repeats_no_counts(run):
    sources = [
        "{path: b, schema: {image: jpg, caption: text, name: id},"
        " join: {path: new.csv, on: id, captions: [better], missing: keep}}",
        "{path: a, where: score >= 10}",
    ]
    put({"two.yaml": f"data:\n  source: [{', '.join(sources)}]\n  batch_size: 2\n  repeat: true\n"})
    out = run("info --config two.yaml").out
    assert "new.csv has no row for 4 record(s)" in out
    assert "records are selected" not in out
