"""Programs that pip cannot install. `.ci/run` installs them."""

import os
import shutil

import pytest

from tests import nvidia


def needed(name):
    """Its path. Without it the test skips, except in CI, where a skip would go unseen."""
    path = shutil.which(name) or shutil.which(name, path=nvidia.BUILD / "tools" / "bin")
    if path is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{name} is not on PATH; .ci/run installs it")
    return path
