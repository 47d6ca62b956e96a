import pytest

from tests.support.data import make_dataset


@pytest.fixture(scope="package")
def sources(tmp_path_factory):
    """Folders by name. A record's name is its folder's letter, if any, and its number."""
    root = tmp_path_factory.mktemp("sources")
    return {
        "plain": make_dataset(root / "plain", [20, 0, 1, 26]),
        "gzip": make_dataset(root / "gzip", [12, 9, 0, 15, 11], compression="gzip"),
        "a": make_dataset(root / "a", [13, 17], prefix="a"),
        "b": make_dataset(root / "b", [21], prefix="b"),
        "c": make_dataset(root / "c", [3], prefix="c"),
    }
