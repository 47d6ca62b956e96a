import pytest

from tests.support.data import make_dataset


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("data"), [17, 23])
