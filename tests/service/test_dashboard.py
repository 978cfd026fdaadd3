"""The pages, in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import clips
from tests.servers import program
from tests.services import TOKEN

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=document.title=1>&amp;"
expect.set_options(timeout=60_000)


@pytest.fixture
def page(service):
    """The browser itself can reach nothing but loopback."""
    options = {
        "executable_path": program("chromium"),
        "args": ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
    }
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        page, asked, errors = browser.new_page(), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors and all(url.startswith(service.server) for url in asked)


def submit(page, **fields):
    for name, value in fields.items():
        page.fill(f"#submit [name={name}]", value)
    page.click("text=Submit")


def test_from_the_token_to_a_comparison(service, page, film):
    shutil.copy(service.root / "in.mp4", service.root / f"{MARKUP}.mp4")
    (service.root / f"bad {MARKUP}.mp4").write_text("not a video")
    page.goto(service.server)
    for token, sign in (("wrong", "#problem"), (TOKEN, "#submit")):
        page.fill("[name=token]", token)
        page.click("text=Open")
        expect(page.locator(sign)).to_be_visible()
    submit(page, input="missing.mp4")
    expect(page.locator("#refusal")).to_have_text("missing.mp4 does not exist")
    for source, state in ((f"bad {MARKUP}.mp4", "failed"), (f"{MARKUP}.mp4", "done")):
        submit(page, input=source, to="384x256")
        expect(page.locator(f"tr:has(.{state})")).to_contain_text(source)
    assert page.locator("img").count() == 0 and clips.video(service.root / f"{MARKUP}_384x256.mp4")["width"] == 384

    submit(page, input=film(service.root), to="4k")
    expect(page.locator("tr:has(.running)")).to_contain_text("left")
    expect(page.locator("tr:has(.running)")).to_contain_text("bottleneck")
    expect(page.locator("#devices")).to_contain_text("1 worker on film.mp4")
    page.click("text=Cancel")
    expect(page.locator("tr:has(.cancelled)")).to_contain_text("Retry")

    page.click("tr:has(.done) >> text=Compare")
    expect(page.locator("canvas")).to_be_visible()
    views = set()
    for place in ("0", "50", "100"):
        page.fill("[type=range]", place)
        views.add(page.evaluate("document.querySelector('canvas').toDataURL()"))
    assert len(views) == 3


def test_the_api_page_lists_the_options(service, page):
    page.goto(f"{service.server}/docs")
    expect(page.locator("section", has_text="POST /v1/streams").first).to_contain_text("hls_window")
    expect(page.locator("section", has_text="POST /v1/jobs").first).to_contain_text("Multiply the size")
