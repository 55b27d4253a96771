import os

import pytest

os.environ["FUSEWRIGHT_CACHE"] = "off"


@pytest.fixture
def gpu():
    name = os.environ.get("FW_TEST_DEVICE", "")
    if not name.startswith("cuda"):
        pytest.skip("FW_TEST_DEVICE names no GPU")
    return name
