"""A console in this process, with a movable clock; and two ways to visit it: a plain HTTP client, and Chromium."""

import os
import re
import shutil
from contextlib import AsyncExitStack, contextmanager
from html import unescape

import httpx
import pytest

from broker import web
from broker.config import Config
from broker.console.links import sign_in_link
from broker.core.principals import Person
from broker.workspace import Workspace
from tests.support.fleet import PATIENCE_SECONDS, Embedded, policy_with, write_policy

PEOPLE = {"carol": "manager", "dave": "manager", "fran": "finance", "olga": "admin", "emma": "employee"}
DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


class Site(Embedded):
    def __init__(self, folder, policy=None, store=None, listener="console", **config):
        folder.mkdir(exist_ok=True)
        policy = policy or policy_with(limits={"task_rate": "1000/m"})
        Workspace.create(folder / "state", write_policy(folder / "policy.yaml", policy), Config(**config))
        super().__init__(folder, policy, store=store)
        self.service, self._listening = self.engine.service, AsyncExitStack()
        self.address = self.run(
            self._listening.enter_async_context(web.listening(self.service, "127.0.0.1:0", listener))
        )
        self.url = f"http://{self.address}/console"

    def __exit__(self, *error):
        self.run(self._listening.aclose())
        super().__exit__(*error)

    def link(self, name, tenant="42", roles=None, seconds=24 * 3600):
        person = Person(name, tuple(roles or [PEOPLE[name]]), tenant)
        link = sign_in_link(self.service.workspace, person, self.service.addresses, seconds)
        return self.url + link.partition("/console")[2]

    def stranger(self):
        return Visitor(base_url=self.url, verify=False, trust_env=False, timeout=PATIENCE_SECONDS)

    def visitor(self, *who, **more):
        visitor = self.stranger()
        assert visitor.use(self.link(*who, **more)).status_code == 303
        return visitor


class Visitor(httpx.Client):
    def use(self, link):
        invitation = self.get(link)
        return self.post("/link", data=hidden_fields(invitation)) if invitation.is_success else invitation

    @property
    def csrf(self):
        return hidden_fields(self.get("/no-such-page"))["csrf"]

    def submit(self, path, **fields):
        return self.post(path, data={"csrf": self.csrf} | fields)

    @property
    def is_signed_in(self):
        return "/sign-in" not in self.get("/").headers.get("location", "")


def hidden_fields(response):
    return {
        name: unescape(value) for name, value in re.findall(r'"hidden" name="(\w+)" value="([^"]*)"', response.text)
    }


class Chromium:
    """Keeps what its pages complain of, such as a breach of their CSP, and every request that they make."""

    def __init__(self, browser):
        self._browser = browser
        self.complaints, self.requests = [], []

    def open(self, url, screen=DESKTOP, **options):
        context = self._browser.new_context(**screen, **options)
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        context.on("console", lambda line: "status of 4" in line.text or self.complaints.append(line.text))
        context.on("request", lambda request: self.requests.append(request.url))
        page = context.new_page()
        page.goto(url)
        return page

    def sign_in(self, link, screen=DESKTOP, **options):
        page = self.open(link, screen, **options)
        press(page, "Sign in")
        return page

    def close_pages(self):
        for context in self._browser.contexts:
            context.close()
        self.complaints.clear()
        self.requests.clear()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield Chromium(playwright.chromium.launch(executable_path=path, args=[*OFFLINE, "--no-first-run"]))


def press(page, name, within=None):
    """A button or a link, and waits for the page that follows."""
    area = within or page
    control = area.get_by_role("button", name=name, exact=True).or_(area.get_by_role("link", name=name, exact=True))
    with page.expect_navigation():
        control.click()


def text(page, selector="main"):
    return " ".join(" ".join(page.locator(selector).all_inner_texts()).split())


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
