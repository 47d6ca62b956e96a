import pytest

from tests.support.data import make_dataset
from torch_i1.storage.remote import retry


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE_SECONDS", 0.002)


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    """120 records of 3 KB."""
    return make_dataset(tmp_path_factory.mktemp("data"), [50, 0, 70], shape=(32, 32))


@pytest.fixture
def options(tmp_path):
    """About fifty blocks. The listing of the mock Hub's commit must not outlive its server."""
    return {"batch_size": 8, "buffer_bytes": 220_000, "cache_dir": tmp_path / "cache"}
