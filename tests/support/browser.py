"""Drives the dashboard in the system's Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

# The browser can find no host but this one.
ARGUMENTS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost", "--no-proxy-server"]


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "these tests need chromium on the PATH"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=ARGUMENTS) as browser,
    ):
        yield browser


class Visitor:
    """A browser profile of its own. `faults` gathers script errors, breaches of the page's policy and pop-ups."""

    def __init__(self, browser, link, **options):
        self.context = browser.new_context(**{"viewport": {"width": 1280, "height": 800}, **options})
        self.page, self.origin = self.context.new_page(), link.partition("/#")[0]
        self.faults, self.requests = [], []
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("dialog", lambda dialog: self.faults.append(dialog.message))
        self.page.on("console", self._on_console)
        self.context.on("request", lambda request: self.requests.append(request.url))
        self.page.goto(link)
        self.page.wait_for_selector("#view[data-shown]")

    def _on_console(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def open(self, path):
        """Returns the view's text."""
        self.page.goto(f"{self.origin}/#{path}")
        self.page.wait_for_selector(f'#view[data-shown="#{path}"]:not([aria-busy])')
        return self.page.inner_text("#view")

    def card(self, title):
        return self.page.locator(f'section[data-key="{title}"]')

    def press(self, label):
        self.page.get_by_role("button", name=label, exact=True).last.click()
