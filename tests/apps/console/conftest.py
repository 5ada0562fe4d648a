import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.gateway import serving

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("there is no Chromium on PATH, and CHROMIUM names none")
    expect.set_options(timeout=30_000)
    # Playwright holds an event loop in this thread, so it must not outlast these tests.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(scope="package")
def served():
    with serving() as gateway:
        yield gateway


@pytest.fixture
def agent(served):
    with served.client() as client:
        yield client


@pytest.fixture
def page(browser):
    """A test fails on any script error, any breach of the content security policy, and any call to another host."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda m: m.type == "error" and "Failed to load" not in m.text and faults.append(m.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
    yield page
    page.close()
    assert not faults
