"""Tests see no Hugging Face Hub and an empty cache, unless their module uses `hub_access`."""

from contextlib import contextmanager

import pytest
from huggingface_hub import constants

_USER_CONFIGURATION = constants.HF_HUB_OFFLINE, constants.HF_HUB_CACHE


@contextmanager
def configure_hub(is_offline, cache_directory):
    """Subprocesses read the variables. In this process the library has already read them."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ("HF_HUB_OFFLINE", is_offline), ("HF_HUB_CACHE", str(cache_directory)):
            patch.setenv(name, str(value))
            patch.setattr(constants, name, value)
        yield


@pytest.fixture(scope="session", autouse=True)
def block_hub(tmp_path_factory):
    with configure_hub(True, tmp_path_factory.mktemp("empty_hub_cache")):
        yield


@pytest.fixture(scope="module")
def hub_access(block_hub):
    with configure_hub(*_USER_CONFIGURATION):
        yield
