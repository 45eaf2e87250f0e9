"""The status page in Chromium. The screenshots go to the cache's folder `screenshots`."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from rig.paths import CACHE
from rig.shell import Shell
from rig.waiting import PATIENCE_SECONDS
from rig.web import get, http_address
from system.operating.conftest import HOSTILE, member_of

SCREENS = {"desktop": (1200, 800, "light"), "phone": (360, 740, "dark")}


@pytest.fixture
def browser():
    expect.set_options(timeout=1000 * PATIENCE_SECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def test_the_page_follows_the_site_on_any_screen_and_names_stay_text(pipit, site, browser, lines_file):
    asked, shell = site.nodes[1], Shell(pipit, bootstrap=site.nodes[0].address)
    shell.ok("produce readings --key-separator ,", lines_file)
    shell.ok("group reset export --topic readings --to end --yes")
    shell.ok("produce readings", stdin="late\n" * 1234)
    url, pages, errors, requests = f"http://{http_address(asked)}/", {}, [], []
    assert len(get(http_address(asked), "/").text.encode()) <= 60 << 10
    for name, (width, height, scheme) in SCREENS.items():
        page = pages[name] = browser.new_page(viewport={"width": width, "height": height}, color_scheme=scheme)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)

    def look(verdict, check):
        for name, page in pages.items():
            expect(page.locator("h1")).to_have_text(verdict)
            check(page)
            assert page.evaluate("document.documentElement.scrollWidth") <= SCREENS[name][0]
            page.screenshot(path=CACHE / f"screenshots/{verdict.lower()}-{name}.png", full_page=True)

    def shows_all(page):
        expect(page.locator("#groups tr", has_text="export")).to_contain_text("1,234")
        expect(page.locator("#map tr", has_text="readings").locator("i.leader")).to_have_count(6)
        expect(page.locator("#map tr", has_text="readings").locator("i.follower")).to_have_count(12)
        expect(page.locator("#charts svg")).to_have_count(4)
        for cell in ("first", "last"):
            expect(page.locator("#groups tr", has_text="<img").locator(f"td:{cell}-child")).to_contain_text(
                HOSTILE.split("\x1b")[0] + r"\u{1b}[2J"
            )
        assert (page.locator("img").count(), page.title()) == (0, "Healthy · pipit")

    with member_of(HOSTILE, site.bootstrap, "readings", HOSTILE):
        look("Healthy", shows_all)
        for words in (["status"], ["group list"], ["group describe", HOSTILE]):
            shown = shell.ok(*words)
            assert (r"\u{1b}[2J\n\u{202e}</td>" in shown, shown.replace("\n", "").isprintable()) == (True, True)
    backgrounds = {page.evaluate("getComputedStyle(document.body).backgroundColor") for page in pages.values()}
    assert len(backgrounds) == 2

    def shows_the_loss(page):
        expect(page.locator("#summary")).to_have_text("node 103 is down")
        expect(page.locator("#problems")).to_contain_text("--node-id 103 --join")
        expect(page.locator("#map tr", has_text="readings").locator("i.behind")).to_have_count(6)

    site.nodes[2].kill()
    look("Degraded", shows_the_loss)
    assert (errors, {it.removeprefix(url) for it in requests}) == ([], {"", "status.json"})
    asked.kill()
    expect(pages["phone"].locator("h1")).to_have_text("No status")
