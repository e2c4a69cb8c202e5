import pytest

from tests.connectors.http.browser import launch_chromium
from tests.connectors.http.labeling.support import OffsetClock
from tests.connectors.http.support import create_authenticator, open_console, serve_page


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as launched:
        yield launched


@pytest.fixture
def open_page(browser):
    """Opens a URL in a new browser context. Fails on a script error or a cross-origin request."""
    pages, errors = [], []

    def open_url(url, init_script="", **options):
        page = browser.new_page(**options)
        pages.append(page)
        origin = url.partition("#")[0]
        page.on("pageerror", errors.append)
        page.on(
            "request", lambda request: request.url.startswith(origin) or errors.append(request.url)
        )
        page.add_init_script(init_script)
        page.goto(url)
        return page

    yield open_url
    for page in pages:
        page.close()
    assert errors == []


@pytest.fixture
def clock():
    return OffsetClock()


@pytest.fixture
def console(service, clock):
    with open_console(service, clock=clock) as opened:
        yield opened


@pytest.fixture
def url(console):
    """The console, for the teacher ana and with no tokens."""
    with serve_page(console) as served:
        yield served


@pytest.fixture
def token_url(console):
    """The console, which needs the token that follows this prefix."""
    with serve_page(console, create_authenticator()) as served:
        yield f"{served}#token="
