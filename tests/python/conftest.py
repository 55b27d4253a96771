import os

import pytest

os.environ["FUSEWRIGHT_CACHE"] = "off"


def pytest_collection_modifyitems(items):
    """FW_TEST_SHARD=i/n keeps every nth test, as it does for the C suites."""
    index, count = map(int, (os.environ.get("FW_TEST_SHARD") or "0/1").split("/"))
    items[:] = items[index::count]


@pytest.fixture
def gpu():
    name = os.environ.get("FW_TEST_DEVICE", "")
    if not name.startswith("cuda"):
        pytest.skip("FW_TEST_DEVICE names no GPU")
    return name
