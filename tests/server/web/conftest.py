import json
import shutil

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from makeway.jobs.store.jobs import JobStore
from tests.support.processes import serving

KEY = "öpen sesame"
PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}
FIREFOX = {
    "channel": "moz-firefox",
    # Firefox's download panel would take the keyboard focus, so keep it closed.
    "firefox_user_prefs": {"browser.download.alwaysOpenPanel": False},
}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def server(real_model, tmp_path_factory):
    home = tmp_path_factory.mktemp("page")
    with serving(home, f"smol={real_model}", "--ctx", 512, "--api-key", KEY) as process:
        process.home = home
        yield process


@pytest.fixture
def http(server):
    headers = {"Authorization": f"Bearer {KEY}".encode()}
    with httpx2.Client(base_url=server.url, headers=headers, timeout=120) as http:
        yield http
        # Take the jobs from the store, because the web page's list leaves out trial runs.
        for job in JobStore(server.home).listed():
            http.delete(f"/internal/page/jobs/{job.id}")


@pytest.fixture(
    scope="package", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)]
)
def browser(request, tmp_path_factory):
    program = next(filter(None, map(shutil.which, PROGRAMS[request.param])), None)
    if not program:
        pytest.skip(f"{request.param} is not on PATH")
    # Playwright drives Firefox through WebDriver BiDi. From version 1.65 on, Playwright sends a
    # command that Firefox 153 lacks.
    options = dict(FIREFOX) if request.param == "firefox" else {"args": OFFLINE}
    options["downloads_path"] = downloads = tmp_path_factory.mktemp("downloads")
    with sync_playwright() as playwright:
        browser = getattr(playwright, request.param).launch(executable_path=program, **options)
        browser.downloads = downloads
        yield browser
        browser.close()


@pytest.fixture
def context(browser):
    """Yield a browser context that is checked after the test.

    The test fails if a script throws, the content security policy blocks something, or a URL
    contains the API key or names another host.
    """
    context, faults, urls = browser.new_context(), [], []
    context.set_default_timeout(60_000)
    context.on("weberror", lambda error: faults.append(str(error.error)))
    context.on("console", lambda line: "Security" in line.text and faults.append(line.text))
    context.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
    yield context
    context.close()
    assert not faults
    assert all(url.startswith("http://127.0.0.1:") and "sesame" not in url for url in urls), urls


@pytest.fixture
def tab(context):
    return context.new_page()


@pytest.fixture
def open_page(context, server, http):
    def open_page(view="chat"):
        tab, key = context.new_page(), json.dumps(json.dumps(KEY))
        tab.add_init_script(f"if (location.host) sessionStorage.setItem('makeway.key', {key})")
        tab.goto(f"{server.url}/#{view}")
        expect(tab.locator("#model-name")).to_have_text("smol")
        return tab

    return open_page


@pytest.fixture
def page(open_page):
    return open_page()
