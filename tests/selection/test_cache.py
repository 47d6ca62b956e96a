"""What is kept in the cache folder, and how processes and threads share it."""

import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.data import flip_bit, make_dataset
from tests.support.selections import parquet, prepared_slots, selection_of, verdicts
from torch_i1 import ConfigError, SourceError
from torch_i1.sources.selection import RuleFiles, Table, database, judging, report
from torch_i1.sources.selection.cache import cached
from torch_i1.sources.selection.name_index import hash_column

ROOT = Path(__file__).parents[2]
SPAWN = multiprocessing.get_context("spawn")


@pytest.fixture
def rules(tmp_path):
    path = parquet(tmp_path / "t.parquet", key=range(30), caption=[f"of {n}" for n in range(30)], score=range(30))
    (tmp_path / "x.txt").write_text("27\nnone\n")
    table = Table(path, on="key", captions="caption", keep="score")
    return {"where": "score > 25", "exclude": tmp_path / "x.txt", "join": table}


def outcome(selection):
    captions, columns = selection.joined(["26"])
    return prepared_slots(selection), list(captions), columns["score"].tolist(), report([selection])[1]


def expected(rules):
    return [26, 28, 29], [["of 26"]], [26], f"{rules['exclude']}: 1 of 2 names match no record, such as 'none'."


def test_a_prepared_selection_opens_without_duckdb_pyarrow_or_the_catalog(source, rules, tmp_path):
    selection = selection_of(source, **rules)
    assert outcome(selection) == expected(rules)
    shutil.rmtree(tmp_path / "cache/catalog")
    script = (
        "import pickle, sys; from torch_i1.sources.selection import report; s = pickle.load(sys.stdin.buffer);"
        "s.digests, s.kept_columns, report([s]);"
        "print(s.prepare().selected, list(s.joined(['3']).captions), {'duckdb', 'pyarrow'} & sys.modules.keys())"
    )
    run = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(selection), capture_output=True, cwd=ROOT)
    assert run.stdout == b"3 [['of 3']] set()\n", run.stderr
    assert not (tmp_path / "cache/catalog").exists()


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_damage_to_any_cached_file_never_changes_the_result(source, rules, tmp_path, damage):
    outcome(selection_of(source, **rules))
    files = sorted((tmp_path / "cache/selection").glob("*/*"))
    assert len(files) > 20
    for path in files:
        if damage == "flip":
            flip_bit(path, 0)
        elif damage == "cut":
            os.truncate(path, path.stat().st_size // 2)
        else:
            path.unlink()
        selection = selection_of(source, **rules)
        assert verdicts(selection) == [3] * 26 + [0, 1, 0, 0]
        assert outcome(selection) == expected(rules)


def test_damage_deep_in_a_large_file_is_mended_once_when_that_page_is_read(source, tmp_path, caplog):
    path = parquet(tmp_path / "t.parquet", key=range(30), caption=[f"{n:05}" * 1000 for n in range(30)])
    table = Table(path, on="key", captions="caption")
    selection_of(source, join=table).check()
    flip_bit(next(tmp_path.glob("cache/selection/captions-*/cells.values")), 20 * 5000 + 4999)
    ranks, made = [selection_of(source, join=table) for _ in range(2)], set()
    for rank in ranks:
        assert list(rank.joined(["3"]).captions) == [["00003" * 1000]]
    assert "is damaged" not in caplog.text
    for rank in ranks:
        assert list(rank.joined(["20"]).captions) == [["00020" * 1000]]
        made.add(next(tmp_path.glob("cache/selection/captions-*/cells.values")).stat().st_ino)
    assert "is damaged" in caplog.text
    assert len(made) == 1


def test_a_run_keeps_the_version_of_its_files_and_the_next_sees_the_edit(source, rules, tmp_path):
    selection = selection_of(source, **rules)
    digests = selection.digests
    rules["exclude"].write_text("28\nnone\n")
    sibling = selection_of(source, files=selection.files, **rules)
    for each in (selection, pickle.loads(pickle.dumps(selection)), sibling):
        assert (each.digests, prepared_slots(each)) == (digests, [26, 28, 29])
    assert prepared_slots(selection_of(source, files=RuleFiles(selection.options), **rules)) == [26, 27, 29]
    shutil.rmtree(tmp_path / "cache")
    assert list(selection.joined(["3"]).captions) == [["of 3"]]
    with pytest.raises(SourceError, match=r"x\.txt has changed since this dataset first used it"):
        pickle.loads(pickle.dumps(selection)).prepare()


def test_changed_shards_are_selected_anew(source):
    assert prepared_slots(selection_of(source, where="name = '1'")) == [1]
    shutil.rmtree(source)
    make_dataset(source, [3], changes={1: {"image_name": "2"}, 2: {"image_name": "1"}})
    assert prepared_slots(selection_of(source, where="name = '1'")) == [2]


def test_a_cache_that_cannot_be_written_is_named(source, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match=r"cannot be kept in .*file.*Pass a cache_dir"):
        selection_of(source, cache_dir=tmp_path / "file", exclude=["1"]).prepare()


def make_until_killed(folder, started):
    cached(folder, "test", 1, lambda draft: (draft.file("a").write(b"half"), started.set(), signal.pause()))


def test_one_makes_a_result_while_others_wait_and_a_killed_one_is_taken_over(tmp_path):
    made, started = [], SPAWN.Event()

    def make(draft):
        made.append(draft.file("a").write(b"whole"))
        return {}

    (process := SPAWN.Process(target=make_until_killed, args=(tmp_path, started))).start()
    with ThreadPoolExecutor(4) as threads:
        try:
            assert started.wait(120)
            results = [threads.submit(cached, tmp_path, "test", 1, make) for _ in range(4)]
            with pytest.raises(TimeoutError):
                results[0].result(0.2)
        finally:
            process.kill()
            process.join()
    assert [bytes(each.result().files["a"].read(0, 5)) for each in results] == [b"whole"] * 4
    assert len(made) == 1
    assert not list(tmp_path.glob("selection/*draft*"))


def send_verdicts(selection, queue):
    queue.put(verdicts(selection))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_judge_as_their_parent_does_while_its_threads_are_judging(source, rules, method):
    selection, context, done = selection_of(source, **rules), multiprocessing.get_context(method), threading.Event()
    wanted, queue = [3] * 26 + [0, 1, 0, 0], context.SimpleQueue()
    assert verdicts(selection) == wanted

    def keep_judging():
        while not done.is_set():
            assert verdicts(selection) == wanted

    with ThreadPoolExecutor(3) as threads:
        busy = [threads.submit(keep_judging) for _ in range(3 if method == "fork" else 0)]
        try:
            for _ in range(5 if method == "fork" else 1):
                (worker := context.Process(target=send_verdicts, args=(selection, queue), daemon=True)).start()
                worker.join(120)
                assert worker.exitcode == 0
                assert queue.get() == wanted
        finally:
            done.set()
    for each in busy:
        each.result()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_waits_for_a_block_that_is_being_judged(source, rules, monkeypatch):
    selection, began, ended = selection_of(source, **rules), threading.Event(), threading.Event()
    verdicts(selection)

    def slow_hash(names):
        began.set()
        time.sleep(0.2)
        ended.set()
        return hash_column(names)

    monkeypatch.setattr(judging, "hash_column", slow_hash)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(verdicts, selection)
        assert began.wait(60)
        (child := multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not ended.is_set()))).start()
        child.join()
    assert child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_database_is_closed_before_a_fork():
    import duckdb

    with database.cursor() as cursor:
        cursor.execute("create table left_open as select 1")
    (child := multiprocessing.get_context("fork").Process(target=int)).start()
    child.join()
    with database.cursor() as cursor, pytest.raises(duckdb.CatalogException):
        cursor.execute("select * from left_open").fetchall()
