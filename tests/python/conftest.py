import os

import pytest

os.environ["FUSEWRIGHT_CACHE"] = "off"


def pytest_collection_modifyitems(items):
    """FW_TEST_SHARD=i/n keeps every nth test, as it does for the C suites."""
    shard = os.environ.get("FW_TEST_SHARD") or "0/1"
    index, _, count = shard.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise pytest.UsageError(f"FW_TEST_SHARD is {shard}, and must be i/n with 0 <= i < n")
    items[:] = items[int(index) :: int(count)]


@pytest.fixture
def gpu():
    name = os.environ.get("FW_TEST_DEVICE", "")
    if not name.startswith("cuda"):
        pytest.skip("FW_TEST_DEVICE names no GPU")
    return name
