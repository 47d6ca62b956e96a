"""Tables and exclusion lists, as people save them and wherever they are stored."""

import json
import re

import numpy as np
import pyarrow as pa
import pytest

from tests.support.selections import ALL, parquet, selected, selection_of
from tests.support.servers import serve_http, serve_hub, serve_s3
from torch_i1 import ConfigError, SourceError
from torch_i1.sources.selection import Table, report

CLEAN = 'key,caption,score\n007,"café, au lait",5.5\n7,"[""a"", ""b""]",\n'
ROWS = [{"key": "007", "caption": "café, au lait", "score": 5.5}, {"key": 7, "caption": ["a", "b"]}]


def joined(source, path, names, *, storage_options=None, **options):
    table = Table(path, on="key", missing="drop", **options)
    return selection_of(source, join=table, storage_options=storage_options).joined(names)


@pytest.mark.filterwarnings("ignore:.*Windows-1252")
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", CLEAN.encode()),
        ("t.csv", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("t.csv", "Scores\n\nKey;Caption;Score;\n007;café, au lait;5,5;\n;;;\n7;['a', 'b'];#N/A;\n".encode("cp1252")),
        ("t.txt", 'key\tcaption\tscore\n007\tcafé, au lait\t5.5\n7\t["a", "b"]\tNA\n'.encode("utf-16")),
        ("t.jsonl", "\n".join(map(json.dumps, ROWS)).encode()),
        ("t.json", json.dumps([ROWS[0], {"Key": 7, "Caption": ["a", "b"], "score": np.nan}], indent=1).encode()),
    ],
    ids=["clean", "windows", "spreadsheet", "unicode text", "json lines", "json"],
)
def test_a_table_reads_the_same_however_it_was_saved(source, tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    captions, columns = joined(source, path, ["007", "7", "07"], captions="caption", keep="score")
    assert captions == [["café, au lait"], ["a", "b"], None]
    np.testing.assert_array_equal(columns["score"], [5.5, np.nan, np.nan])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "+2", "−3"], np.array([1, 2, -3])),
        (["1", "1.5e3", ".5"], np.array([1, 1500, 0.5])),
        (["1.23", "-inf", "#DIV/0!"], np.array([1.23, -np.inf, np.nan])),
        (["1,234.5", "1,234", "1 234"], np.array([1234.5, 1234, 1234])),
        (["1.234,5", "0,125"], np.array([1234.5, 0.125])),
        (["TRUE", "false"], np.array([True, False])),
        (["007", "8"], ["007", "8"]),
        (["12345678901234567890", "8"], ["12345678901234567890", "8"]),
        (["NA", "de", ""], ["NA", "de", ""]),
    ],
)
def test_a_csv_columns_type_follows_from_all_its_cells(source, tmp_path, cells, values):
    (path := tmp_path / "t.csv").write_text("key;value\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells)))
    found = joined(source, path, list(map(str, range(len(cells)))), keep="value").columns["value"]
    np.testing.assert_array_equal(found, values, strict=True)


def test_three_decimals_are_decimals_where_nothing_suggests_a_decimal_comma(source, tmp_path):
    (path := tmp_path / "t.csv").write_text('key,a,b,caption\n1,5.125,"1,200","a, b"\n2,6.500,1.200.000,c\n')
    assert joined(source, path, ["1", "2"], keep="a").columns["a"].tolist() == [5.125, 6.5]


def json_lines(path, **columns):
    rows = zip(*columns.values(), strict=True)
    path.write_text(
        "".join(json.dumps({"key": n, **dict(zip(columns, row, strict=True))}) + "\n" for n, row in enumerate(rows))
    )
    return path


def test_a_mark_for_no_value_among_json_numbers_is_missing(source, tmp_path):
    path = json_lines(tmp_path / "t.jsonl", score=[1.5, "n/a"], language=["NA", "de"])
    columns = joined(source, path, ["0", "1"], keep=["score", "language"]).columns
    np.testing.assert_array_equal(columns["score"], [1.5, np.nan])
    assert columns["language"] == ["NA", "de"]


@pytest.mark.parametrize("stray", ["(6.125)", "about 5", "５"])
def test_keeping_numbers_that_one_cell_turns_into_text_is_warned_of(source, tmp_path, stray):
    (path := tmp_path / "t.csv").write_text(f"key,score\n0,1\n1,2\n2,{stray}\n")
    for each in (path, json_lines(tmp_path / "t.jsonl", score=[1, 2, stray])):
        with pytest.warns(UserWarning, match=f"'score' is mostly numbers.*holds '{re.escape(stray)}'"):
            assert joined(source, each, ["0"], keep="score").columns == {"score": ["1"]}


@pytest.mark.filterwarnings("error")
def test_dates_that_do_not_sort_as_text_are_warned_of(source, tmp_path):
    (path := tmp_path / "t.csv").write_text("key,iso,local\n0,2024-01-31,31/01/2024\n1,2021-12-01,01/12/2021\n")
    table = Table(path, on="key", missing="drop")
    assert selected(source, join=table, where="iso > '2022-01-01' and year(iso::date) = 2024") == [0]
    assert selected(source, join=table, where="strptime(local, '%d/%m/%Y') < '2022-01-01'") == [1]
    with pytest.warns(UserWarning, match="'local' as text, and dates such as '31/01/2024'"):
        selection_of(source, join=table, where="local > '2022-01-01'").check()


def test_json_that_is_too_varied_or_deep_for_a_column_stays_json_text(source, tmp_path):
    deep = json.loads("[" * 100 + "]" * 100)
    path = json_lines(tmp_path / "t.jsonl", tags=[{f"tag{n}": 0.5} for n in range(300)], deep=[deep] * 300)
    columns = joined(source, path, ["7"], keep=["tags", "deep"]).columns
    assert columns == {"tags": ['{"tag7": 0.5}'], "deep": [json.dumps(deep)]}
    assert selected(source, join=Table(path, on="key"), where="(tags->>'tag7')::float > 0") == [7]


def test_tables_and_lists_past_the_limits_are_refused(source, tmp_path):
    names = [f"c{n}" for n in range(2000)]
    (wide := tmp_path / "wide.csv").write_text(f"key,{','.join(names)}\n1\n")
    (varied := tmp_path / "varied.jsonl").write_text("".join(f'{{"key": "{name}", "{name}": 1}}\n' for name in names))
    for path in (wide, varied):
        with pytest.raises(ConfigError, match="2,001 columns from here on, and the limit is 2,000"):
            joined(source, path, [])
    (path := tmp_path / "long.csv").write_text(f'key\n"{"a" * 2**24}"\n')
    for rules in ({"exclude": path}, {"join": Table(path, on="key")}):
        with pytest.raises(ConfigError, match=r"line 2: .* the limit is 16,777,216"):
            selection_of(source, **rules).check()


def test_an_empty_exclusion_list_is_reported(source, tmp_path):
    (path := tmp_path / "x.txt").touch()
    assert report([selection_of(source, exclude=path)])[1:] == [f"{path} holds no names, so it excludes nothing."]


def test_a_late_cell_still_decides_a_columns_type(source, tmp_path):
    (path := tmp_path / "t.csv").write_text("key,a,b\n" + "".join(f"{n},1,1\n" for n in range(20_000)) + "x,0.5,five\n")
    assert joined(source, path, ["0", "x"], keep="a").columns["a"].tolist() == [1, 0.5]
    with pytest.raises(ConfigError, match="The column 'b' is text, since it holds 'five'"):
        selection_of(source, where="b > 0", join=Table(path, on="key")).check()


def test_a_column_of_numbers_in_quotes_is_named(source, tmp_path):
    (path := tmp_path / "t.jsonl").write_text('{"key": "0", "b": "1.5"}\n')
    with pytest.raises(ConfigError, match=r"The column 'b' is text\. If it has numbers in quotes, cast it"):
        selection_of(source, where="b > 0", join=Table(path, on="key")).check()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "key,a\n1,2\n2,3\n1,4\n", "1 row.* repeat an earlier row's 'key', such as '1'"),
        ("t.csv", "keys,a\n1,2\n", "has no column 'key'.*Did you mean 'keys'"),
        ("t.csv", "key,a\n1,2\n2,3,4\n", r"t\.csv, line 3: the row has 3 cells"),
        ("t.csv", "key;a\n1;1,234\n", "'1,234' could mark thousands or decimals"),
        ("t.csv", "key;a\n1;1.234\n2;5\n", "the point in '1.234' could mark thousands or decimals"),
        ("t.csv", 'key,a,b\n1,1.234,"0,5"\n', "the point in '1.234' could mark thousands or decimals"),
        ("t.csv", "key,a\n", "has no rows"),
        ("t.csv", "", "has no rows"),
        ("t.jsonl", '{"key": 1.0, "a": 1}\n', "line 1: 'key' is 1.0, and a name is text or an integer"),
        ("t.jsonl", '{"key": 1, "a": 1}\n{"key": 2,\n', "line 2: the JSON is not valid"),
        ("t.parquet", "PAR1 cut off", r"t\.parquet cannot be read.*cut off"),
        ("t.parquet", "", r"t\.parquet cannot be read"),
        ("t.parquet", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_faulty_table_is_refused_with_its_place(source, tmp_path, name, content, message):
    (path := tmp_path / name).write_text(content)
    with pytest.raises(ConfigError, match=message):
        joined(source, path, [], keep="a")


def test_the_files_of_a_table_may_differ_in_columns_and_types(source, tmp_path):
    parquet(tmp_path / "t/a.parquet", key=pa.array([0], pa.uint8()), score=[1])
    parquet(tmp_path / "t/more/b.parquet", Key=pa.array(["1"]).dictionary_encode(), Score=[0.5])
    parquet(tmp_path / "t/more/c.parquet", key=[b"2"])
    (tmp_path / "t/README.md").write_text("Scores")
    for path in ("t", "t/**/*", "t/{a,more/b,more/c}.parquet"):
        scores = joined(source, tmp_path / path, ["0", "1", "2"], keep="score").columns["score"]
        np.testing.assert_array_equal(scores, [1, 0.5, np.nan])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"key": ["0"]}, r"such as '0' \(in .*a\.parquet and .*b\.parquet\)"),
        ({"key": ["1"], "score": ["x"]}, r"holds int64 in .*a\.parquet and string in .*b\.parquet"),
        ({"key": [1.0]}, r"b\.parquet: the column 'key' holds double"),
        ({"id": ["1"]}, r"b\.parquet has no column 'key'"),
    ],
)
def test_files_that_do_not_fit_together_are_named(source, tmp_path, columns, message):
    parquet(tmp_path / "t/a.parquet", key=["0"], score=[1])
    parquet(tmp_path / "t/b.parquet", **columns)
    with pytest.raises(ConfigError, match=message):
        joined(source, tmp_path / "t", [], keep="score")


@pytest.mark.parametrize(
    ("path", "message"), [("x.csv", "does not exist"), ("*.csv", "matches no files"), ("data", "has no files named")]
)
def test_a_wrong_path_is_an_error(source, tmp_path, path, message):
    for rules in ({"join": Table(tmp_path / path, on="key")}, {"exclude": tmp_path / path}):
        with pytest.raises(SourceError, match=message):
            selection_of(source, **rules).check()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.txt", b"1\n20\n007\n"),
        ("x.txt", "# Asked for in May\r\n 1 \r\n\r\n\u200b20\t\r\n007".encode("utf-16")),
        ("x.csv", 'sep=;\r\n"1";\r\n;\r\n20;\r\n007;\r\n'.encode("utf-8-sig")),
    ],
)
def test_an_exclusion_list_reads_the_same_however_it_was_saved(source, tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    assert selected(source, exclude=path) == [n for n in ALL if n not in (1, 20)]
    assert selection_of(source, exclude=path).digests == selection_of(source, exclude=["1", "20", "007"]).digests


def test_an_excluded_name_may_hold_punctuation(source, tmp_path):
    names = ["a, b; c.jpg", '"Stop" sign.png', "#1.png"]
    (path := tmp_path / "x.txt").write_text("\n".join(names))
    assert selection_of(source, exclude=path).digests == selection_of(source, exclude=names).digests


@pytest.mark.parametrize(("name", "content"), [("x.csv", "1,dmca"), ("x.txt", "1\tdmca"), ("x.txt", '["1", "2"]')])
def test_an_exclusion_list_with_more_than_names_is_refused(source, tmp_path, name, content):
    (path := tmp_path / name).write_text(content)
    with pytest.raises(ConfigError, match=r"line 1: .* looks like several columns"):
        selection_of(source, exclude=path).check()


@pytest.fixture
def remote(tmp_path):
    folder = tmp_path / "remote"
    for n in range(2):
        unused = [np.random.default_rng(n).bytes(2**21)]
        parquet(folder / f"pexels/train-{n}.parquet", key=[str(n)], caption1=[f"of {n}"], embedding=unused)
    (folder / "x.txt").write_text("1\n")
    (folder / "bad.csv").write_text("key,a\n1,2,3\n")
    return folder


def check_remote(source, root, pattern, **options):
    table = Table(f"{root}/pexels{pattern}", on="key", captions="caption1", missing="drop")
    selection = selection_of(source, join=table, exclude=f"{root}/x.txt", **options)
    assert selection.prepare().removed == {"exclude": 1, "join": 28}
    assert list(selection.joined(["1", "0"]).captions) == [["of 1"], ["of 0"]]


def test_a_table_on_the_hub_is_read_once_and_only_in_the_columns_that_are_used(source, remote):
    with serve_hub(remote, token="hub-secret") as hub:
        check_remote(source, "hf://datasets/org/name", "/*.parquet", storage_options={"token": "hub-secret"})
        first = hub.stats["body_bytes"]
        check_remote(source, "org/name", "", storage_options={"token": "hub-secret"})
        assert 0 < first == hub.stats["body_bytes"] < 2**21
    cached = (path for path in (source.parent / "cache").rglob("*") if path.is_file())
    assert not any(b"hub-secret" in path.read_bytes() for path in cached)


def test_tables_are_read_from_a_web_server(source, remote):
    with serve_http(remote) as server:
        check_remote(source, server.url, "/train-{0..1}.parquet")
        with pytest.raises(ConfigError, match=rf"^{server.url}/bad\.csv, line 2"):
            joined(source, f"{server.url}/bad.csv?signature=secret", [])


def test_tables_are_read_from_s3(source, remote):
    with serve_s3(remote) as s3:
        check_remote(source, s3.url, "", storage_options=s3.storage_options)
