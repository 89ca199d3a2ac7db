"""These helpers act on the web page as a user would."""

import base64
import csv
import json

from playwright.sync_api import expect

from tests.support.processes import eventually

CHAT = "**/v1/chat/completions"
PHONE = {"width": 360, "height": 640}
ENDLESS = '{"type": "string", "pattern": "^[a-z ]{9000}$"}'
_GIVE_FILE = """([how, name, content, type]) => {
    const data = new DataTransfer();
    const bytes = Uint8Array.from(atob(content), (c) => c.charCodeAt());
    data.items.add(new File([bytes], name, { type }));
    const event = new Event(how, { bubbles: true, cancelable: true });
    event.dataTransfer = event.clipboardData = data;
    document.getElementById("message").dispatchEvent(event);
}"""
# This script replaces `fetch` in the browser, so a test decides when each piece of an answer
# arrives.
_SCRIPT_CHAT = """() => {
    window.realFetch ??= window.fetch;
    window.asked = [];
    window.fetch = async (path, options) => {
        if (path !== "v1/chat/completions") return realFetch(path, options);
        asked.push(JSON.parse(options.body));
        const start = (stream) => {
            window.stream = stream;
            options.signal.onabort = () => stream.error();
        };
        return new Response(new ReadableStream({ start }).pipeThrough(new TextEncoderStream()));
    };
}"""


class ScriptedModel:
    """A stand-in for the model in the browser, for answers that the small model won't write."""

    def __init__(self, page):
        self._page = page
        page.evaluate(_SCRIPT_CHAT)

    def write(self, *events):
        """Stream `events`, each of which is a text, a delta or a whole event, to the web page.

        "[DONE]" ends the answer properly. `None` closes the stream without ending the answer.
        """
        eventually_true(self._page, "window.stream")
        for event in events:
            if event is None or event == "[DONE]":
                self._page.evaluate(
                    "text => (stream.enqueue(text), stream.close(), (stream = null))",
                    "data: [DONE]\n\n" if event else "\n",
                )
                continue
            delta = {"content": event} if isinstance(event, str) else event
            whole = (
                delta if {"choices", "error"} & delta.keys() else {"choices": [{"delta": delta}]}
            )
            self._page.evaluate("text => stream.enqueue(text)", f"data: {json.dumps(whole)}\n\n")

    def answer(self, question, text):
        send(self._page, question)
        self.write(text, "[DONE]")
        expect(self._page.locator("#send")).to_be_visible()

    @property
    def last_turns(self):
        return [turn["content"] for turn in self._page.evaluate("asked.at(-1).messages")]


def eventually_true(page, expression):
    for _ in range(600):
        if page.evaluate(f"Boolean({expression})"):
            return
        page.wait_for_timeout(50)
    raise AssertionError(f"Never true: {expression}")


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def set_up_chat(page, **settings):
    if page.locator("#settings").is_hidden():
        page.get_by_role("button", name="Settings").click()
    for name, value in settings.items():
        page.locator(f"#settings [name={name}]").fill(str(value))


def drop(page, name, content, kind="", how="drop"):
    content = content.encode() if isinstance(content, str) else content
    page.evaluate(_GIVE_FILE, [how, name, base64.b64encode(content).decode(), kind])


def press(page, name):
    page.get_by_role("button", name=name).press("Enter")


def accept(page, *text):
    page.once("dialog", lambda dialog: dialog.accept(*text))


def download(page):
    """Press Download, and return the downloaded file's name and content."""
    if page.context.browser.browser_type.name == "chromium":
        with page.expect_download() as saved:
            press(page, "Download")
        return saved.value.suggested_filename, saved.value.path().read_bytes()
    # Playwright isn't told of Firefox's downloads, so watch the folder.
    folder = page.context.browser.downloads
    press(page, "Download")
    eventually(lambda: [_is_whole(file) for file in folder.iterdir()] == [True])
    (file,) = folder.iterdir()
    content = file.read_bytes()
    file.unlink()
    return file.name, content


def _is_whole(file):
    return file.suffix != ".part" and file.stat().st_size > 0


def downloaded_rows(page):
    return list(csv.DictReader(download(page)[1].decode("utf-8-sig").splitlines()))


def write_prompt(page, text):
    page.get_by_label("Prompt", exact=True).fill(text)


def add_field(page, name, choices):
    press(page, "Add a field")
    page.keyboard.type(name)
    page.get_by_label("Kind").last.select_option("One of")
    page.get_by_label("Choices", exact=True).last.fill(choices)


def fits_the_width(page):
    boxes = page.locator("html, #jobs-view, #transcript, #composer, #review .table")
    return boxes.evaluate_all("boxes => boxes.every(box => box.scrollWidth <= box.clientWidth)")
