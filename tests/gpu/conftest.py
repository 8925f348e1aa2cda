import pytest

from gen.rig import environment
from gen.rig.errors import RigError


@pytest.fixture(scope="session", autouse=True)
def _gpu():
    try:
        environment.choose_device("cuda")
    except RigError as error:
        pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)
