import logging
import traceback

import pytest

from tests.support.storage_files import write_tfds
from torch_i1.storage.remote import retry


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE_SECONDS", 0.002)


@pytest.fixture
def folder(tmp_path):
    """Three shards of 3, 1 and 2 records of 100 KB."""
    return write_tfds(tmp_path / "data", size=100_000)


@pytest.fixture
def everything_said(caplog):
    """All that a user or a log collector could see of an error, chained exceptions included."""
    caplog.set_level(logging.INFO)
    caplog.set_level(logging.DEBUG, "torch_i1")

    def collect(error):
        text = caplog.text
        while error is not None:
            text += "".join(traceback.format_exception_only(error)) + repr(vars(error))
            error = error.__cause__ or error.__context__
        return text

    return collect
