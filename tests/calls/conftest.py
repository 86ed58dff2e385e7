import functools

import pytest

from tests.calls.logs import Billed


@pytest.fixture
def bill(tmp_path):
    return functools.partial(Billed, tmp_path)
