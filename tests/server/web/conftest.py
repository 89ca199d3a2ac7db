import json
import shutil

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import serving

KEY = "öpen sesame"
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
        for job in http.get("/internal/page/jobs").json()["jobs"]:
            http.delete(f"/internal/page/jobs/{job['id']}")


@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def tab(browser):
    """Fails the test if a script throws, the policy blocks something, or the key is in a URL."""
    tab, faults, urls = browser.new_page(), [], []
    tab.set_default_timeout(60_000)
    tab.on("pageerror", lambda error: faults.append(str(error)))
    tab.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    tab.on("request", lambda request: urls.append(request.url))
    yield tab
    tab.close()
    assert not faults
    assert all(url.startswith("http://127.0.0.1:") and "sesame" not in url for url in urls), urls


@pytest.fixture
def page(tab, server, http):
    tab.add_init_script(f"sessionStorage.setItem('makeway.key', {json.dumps(json.dumps(KEY))})")
    tab.goto(server.url)
    expect(tab.locator("#model-name")).to_have_text("smol")
    return tab
