import os

import pytest

from evalsure.core.errors import InputError
from evalsure.scorers.sandbox import find_sandbox


@pytest.fixture(scope="session")
def sandbox():
    try:
        return find_sandbox()
    except InputError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
