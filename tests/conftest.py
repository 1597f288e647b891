import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of real images, slides and annotations that GPUROI_DATA names."""
    if not os.environ.get("GPUROI_DATA"):
        pytest.skip("GPUROI_DATA is not set")
    return Path(os.environ["GPUROI_DATA"])
