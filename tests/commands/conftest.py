import json
from typing import NamedTuple

import pytest

from torch_i1.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """Runs a command in this process. Its first argument is split at spaces."""

    def run(call, *arguments):
        capsys.readouterr()
        status = main([*call.split(), *map(str, arguments)])
        return Result(status, *capsys.readouterr())

    return run
