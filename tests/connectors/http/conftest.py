import pytest

from tests.connectors.teacher.support import create_test_service


@pytest.fixture
def service(tmp_path):
    with create_test_service(
        tmp_path / "state", guidance={"Spam": "Unwanted <b>mail</b>"}
    ) as opened:
        yield opened
