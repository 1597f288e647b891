import pytest

from tests.app.browsing import in_one_process, watched_page


@pytest.fixture
def without_dask():
    with in_one_process():
        yield


@pytest.fixture
def visit(browser):
    """Opens an address in a new tab. Each must run cleanly, run no name as code, and stay on its server."""
    context, pages = browser.new_context(viewport={"width": 1280, "height": 720}, reduced_motion="reduce"), []
    context.set_default_timeout(60_000)

    def open_tab(url, first_script=""):
        pages.append(page := watched_page(context))
        page.home = url
        page.add_init_script(first_script)
        page.goto(url)
        return page

    yield open_tab
    for page in pages:
        assert not page.faults
        assert page.title() != "run"
        assert all(url.startswith(page.home) for url in page.requested)
    context.close()
