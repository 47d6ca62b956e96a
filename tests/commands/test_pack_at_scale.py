"""However `pack` is cut short or shared out, it writes what one undisturbed process does."""

import io
import json
import os
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.commands.support import png, put, records_in, snapshot, tar_of
from tests.support.data import flip_bit, make_dataset, offsets_in, shards_in
from tests.trainers import launch
from torch_i1 import DatasetWriter
from torch_i1.tools.packing import cutting, inputs, pack, pieces
from torch_i1.writer.encoding import Encoder

PACK = "pack in tars stored out --size none"


@pytest.fixture(autouse=True)
def data(in_scratch_folder, monkeypatch):
    """Twenty records and two problems, in seven partitions."""
    monkeypatch.setattr(inputs, "_PICTURES_IN_A_PARTITION", 3)
    monkeypatch.setattr(pack, "DEFAULT_SHARD_BYTES", 2000)
    monkeypatch.setattr(cutting, "_READ_BYTES", 700)
    put({f"in/{n}.png": png(n, (8, 8 + n)) for n in range(7)} | {"in/1.png": b"bad", "in/0.txt": "zero"})
    put({f"tars/{n}.tar": tar_of([(f"{n}-{k}.png", k) for k in range(4)]) for n in range(2)})
    put({"tars/2.tar": b"<html>"})
    make_dataset("stored", [6])


@pytest.fixture
def encoded(monkeypatch):
    """The names of the records that are encoded."""
    names, encode = [], Encoder.encode

    def counting(self, image, caption, name, *rest):
        names.append(name)
        return encode(self, image, caption, name, *rest)

    monkeypatch.setattr(Encoder, "encode", counting)
    return names


def reference(run, flags=""):
    result = run(f"{PACK} {flags} --json")
    os.rename("out", "reference")
    return result.json, snapshot("reference")


@pytest.mark.parametrize("shards", [None, 1, 3, 50])
def test_it_cuts_and_describes_shards_as_the_writer_does(run, shards):
    run(PACK, *(["--shards", shards] if shards else []))
    with DatasetWriter("written", shards=shards, shard_bytes=2000) as writer:
        for shard in shards_in("out"):
            data, offsets = shard.read_bytes(), offsets_in(shard)
            for start, stop in pairwise(offsets):
                writer.write_encoded(data[start + 12 : stop - 4])
    assert snapshot("out") == snapshot("written") and len(records_in("out")) == 20


def interrupt_at_each_file(run, monkeypatch, encoded, call):
    """How many records were encoded again. Each second run must give the undisturbed dataset."""
    expected, replace, redone = (run(call, "--json").json, snapshot("out")), os.replace, []
    os.rename("out", "reference")
    for files in range(100):
        left = iter(range(files))

        def interrupting(source, target, left=left):
            if Path(target).parent.name in (".torch_i1-unfinished", ".catalog") and next(left, None) is None:
                raise KeyboardInterrupt
            replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", interrupting)
            if run(call).status != 130:
                break
        assert not shards_in("out")
        encoded.clear()
        assert (run(call, "--json").json, snapshot("out")) == expected
        redone.append(len(encoded))
        os.rename("out", f"out-{files}")
    assert redone == sorted(redone, reverse=True)
    return sorted(set(redone))


def test_interrupted_at_any_file_it_carries_on_to_the_same_dataset(run, monkeypatch, encoded):
    assert interrupt_at_each_file(run, monkeypatch, encoded, PACK) == [0, 6, 10, 14, 15, 18, 21]


@pytest.fixture
def files_to_keep(monkeypatch):
    """Shards of 8,000 bytes: a folder for three, two tars that are too small together, and one that is too large."""
    monkeypatch.setattr(pack, "DEFAULT_SHARD_BYTES", 8000)
    monkeypatch.setattr(pack, "_SHARD_LEEWAY", 2)
    monkeypatch.setattr(pieces, "_WRITTEN_AT_ONCE_BYTES", 3000)
    noise = [io.BytesIO() for _ in range(20)]
    for number, file in enumerate(noise):
        Image.fromarray(np.random.default_rng(number).integers(256, size=(25, 25, 3), dtype=np.uint8)).save(file, "PNG")
    files = [file.getvalue() for file in noise]
    put({f"big/{n:02}.png": files[n] for n in range(12)})
    put({f"small/{n}.tar": tar_of([(f"{n}.png", files[12 + n])]) for n in range(2)})
    put({"huge.tar": tar_of([(f"{n}.png", files[n]) for n in range(10, 20)])})
    return [*files[:14], *files[10:]]


KEEP = "pack big small huge.tar out --keep-bytes"


def test_kept_files_are_written_once_where_their_partition_is_about_a_shard(run, monkeypatch, files_to_keep):
    copied, write = [], cutting.ShardCutter.write
    monkeypatch.setattr(cutting.ShardCutter, "write", lambda self, number: (copied.append(number), write(self, number)))
    assert run(KEEP).status == 0
    lengths = [len(offsets_in(shard)) - 1 for shard in shards_in("out")]
    assert (lengths, sorted(copied)) == ([4, 4, 4, 4, 4, 4], [3, 4, 5])
    with DatasetWriter("written", shards=6) as writer:
        for shard, files in zip(shards_in("out"), np.split(np.array(files_to_keep, object), 6), strict=True):
            data = shard.read_bytes()
            for (start, stop), file in zip(pairwise(offsets_in(shard)), files, strict=True):
                assert file in data[start:stop]
                writer.write_encoded(data[start + 12 : stop - 4])
    assert snapshot("out") == snapshot("written")


def test_kept_files_carry_on_after_an_interruption_at_any_file(run, monkeypatch, encoded, files_to_keep):
    assert interrupt_at_each_file(run, monkeypatch, encoded, KEEP) == [0, 10, 11, 12, 16, 20, 24]


def interrupt_after_shards(run, monkeypatch, count):
    write = cutting.ShardCutter.write

    def interrupting(self, number):
        if number >= count:
            raise KeyboardInterrupt
        write(self, number)

    with monkeypatch.context() as patch:
        patch.setattr(cutting.ShardCutter, "write", interrupting)
        assert run(PACK, "--threads", 1).status == 130


@pytest.mark.parametrize("finished_shards", [0, 2])
@pytest.mark.parametrize("change", ["a caption", "a tar", "--size 4", "--shards 2"])
def test_what_has_changed_since_is_packed_anew(run, monkeypatch, change, finished_shards):
    interrupt_after_shards(run, monkeypatch, finished_shards)
    put({"a caption": {"in/0.txt": "other"}, "a tar": {"tars/0.tar": tar_of([("x.png", 9)])}}.get(change, {}))
    flags = change if change.startswith("--") else ""
    result = run(f"{PACK} {flags} --json").json, snapshot("out")
    os.rename("out", "carried-on")
    assert result == reference(run, flags)


def test_a_piece_that_was_damaged_meanwhile_is_noticed_and_made_again(run, monkeypatch):
    expected = reference(run)
    interrupt_after_shards(run, monkeypatch, 0)
    flip_bit(max(Path("out").glob(".*/*.records"), key=lambda path: path.stat().st_size), 40)
    assert "does not hold what was written" in run(PACK).err
    assert (run(PACK, "--json").json, snapshot("out")) == expected


def test_pieces_that_a_power_cut_has_left_short_are_made_again_at_once(run, monkeypatch):
    expected = reference(run)
    interrupt_after_shards(run, monkeypatch, 0)
    for path in Path("out").glob(".*/*.records"):
        os.truncate(path, path.stat().st_size // 2)
    assert (run(PACK, "--json").json, snapshot("out")) == expected


KILLED = """
import os, signal, sys
from torch_i1.cli import main
from torch_i1.tools.packing import pieces

read = pieces.Piece.read_account
pieces.Piece.read_account = lambda piece: os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


def test_after_a_real_kill_nothing_is_encoded_twice(run, monkeypatch, encoded):
    monkeypatch.setattr(inputs, "_PICTURES_IN_A_PARTITION", 256)
    assert subprocess.run([sys.executable, "-c", KILLED, *PACK.split()]).returncode == -signal.SIGKILL
    status, out, _ = run(PACK)
    assert (status, encoded, out.count("Left out ")) == (1, [], 2)
    assert out.startswith("Carrying on from the 20 records") and len(records_in("out")) == 20


def under_torchrun(ranks, call):
    with launch.start(launch.torchrun(ranks, "-m", "torch_i1", *call.split())) as job:
        job.process.wait(launch.TIMEOUT)
        start = job.output.index('{\n "version"')
        return job.process.returncode, json.JSONDecoder().raw_decode(job.output[start:])[0]


def test_pack_under_torchrun_writes_what_one_process_does(run):
    expected = reference(run, "--shards 5")
    status, report = under_torchrun(3, f"{PACK} --shards 5 --json")
    assert (status, report, snapshot("out")) == (1, *expected)


def test_verify_and_index_under_torchrun_report_what_one_process_does(run):
    shards = shards_in(make_dataset("data", [3, 4, 5]))
    status, report = under_torchrun(2, "index data --beside --cache-dir cache --json")
    assert (status, report["sources"][0]["records"], report["sources"][0]["catalog_built"]) == (0, 12, 3)
    assert run("index data --cache-dir cache --json").json["sources"][0]["catalog_built"] == 0
    for shard in shards:
        flip_bit(shard, 40)
    alone = run("verify data --decode --json").json
    assert under_torchrun(2, "verify data --decode --json") == (1, alone) and len(alone["sources"][0]["faults"]) == 3


def test_a_command_that_a_rank_starts_works_alone():
    variables = {"TORCHELASTIC_RUN_ID": "1", "RANK": "0", "WORLD_SIZE": "2"}
    assert "no faults" in launch.run(launch.python("-m", "torch_i1", "verify", "stored"), **variables)
