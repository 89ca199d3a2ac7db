import json
import re

import pytest
from playwright.sync_api import expect

from tests.server.web.conftest import KEY
from tests.server.web.support import (
    ENDLESS,
    PHONE,
    ScriptedModel,
    drop,
    eventually_true,
    fits_the_width,
    press,
    send,
    set_up_chat,
)
from tests.support.images import noise
from tests.support.processes import eventually, serving
from tests.support.tiny import write_projector

FIGURES = re.compile(r"[\d.]+ m?s to first token · [\d.]+ tokens/s · \d+ tokens?")


def test_the_key_is_asked_for_by_keyboard_and_kept_only_by_the_tab(tab, server):
    tab.goto(server.url)
    expect(tab.get_by_label("API key", exact=True)).to_be_focused()
    tab.keyboard.type("wrong\n")
    expect(tab.get_by_text("The server refused that key.")).to_be_visible()
    tab.keyboard.type(f"{KEY}\n")
    expect(tab.locator("#model-name")).to_have_text("smol")
    tab.reload()
    expect(tab.locator("#model-name")).to_have_text("smol")
    expect(tab.get_by_role("dialog")).to_be_hidden()
    assert "sesame" not in tab.evaluate("JSON.stringify(localStorage)")


def test_the_page_works_under_a_name_that_only_the_key_admits(tab, server):
    def without_details(route):
        has_key = "authorization" in route.request.headers
        route.continue_() if has_key else route.fulfill(json={"status": "ok"})

    tab.route("**/health", without_details)
    tab.goto(server.url)
    expect(tab.get_by_label("API key", exact=True)).to_be_focused()
    tab.keyboard.type(f"{KEY}\n")
    expect(tab.locator("#server-state")).to_contain_text("Ready")


def test_a_conversation_with_settings_a_schema_and_a_retry(page):
    set_up_chat(page, system="Be brief.", temperature=0, max_tokens=6)
    send(page, "What is the capital of France? Explain.")
    expect(page.locator(".figures")).to_have_text(FIGURES)
    expect(page.locator(".limit")).to_contain_text("Cut off at Max tokens, which is 6.")

    set_up_chat(page, max_tokens=16, schema='{"city": "string"}')
    send(page, "And of Italy?")
    expect(page.locator("#exchanges .problem").last).to_contain_text("'city' at #")
    set_up_chat(page, schema='{"properties": ')
    press(page, "Retry")
    expect(page.locator("#chat-problem")).to_contain_text("not valid JSON")

    schema = {"properties": {"city": {"enum": ["Rome", "Oslo"]}}, "required": ["city"]}
    set_up_chat(page, schema=json.dumps(schema))
    press(page, "Retry")
    expect(page.locator(".figures").last).to_have_text(FIGURES)
    page.reload()
    expect(page.locator(".question")).to_have_count(2)
    assert json.loads(page.locator(".answer code").inner_text()) == {"city": "Rome"}


def test_stop_ends_the_request_and_keeps_the_text(page, http):
    set_up_chat(page, schema=ENDLESS)
    send(page, "Go on and on.")
    expect(page.locator(".answer")).to_contain_text(re.compile('"[a-z ]'))
    page.keyboard.press("Escape")
    expect(page.locator(".figures")).to_contain_text("Stopped")
    eventually(lambda: not http.get("/health").json()["running"]["interactive"])
    assert re.fullmatch('"[a-z ]+', page.locator(".answer code").text_content())


def test_markdown_grows_with_the_stream_and_is_offered_plain(page):
    text = (
        "# Plan 🙂\r\n\r\n**Bold *and* `a*b`**, $a**3 + b**3$, [site](http://127.0.0.1/a_(b)).\n\n"
        "3. three\n\t- inner\n\n4. four\n\n> quoted\n\n| a | b |\n|---|:-:|\n| 1 | x\\|y |\n\n"
        "```python\nif a < b:\n    print('**no**')"
    )
    model, answer = ScriptedModel(page), page.locator(".answer")
    send(page, "Hi")
    model.write({"reasoning_content": "Let me think."})
    for at in range(0, len(text), 45):
        model.write(text[at : at + 45])
        page.wait_for_timeout(200)
        expect(page.locator(".fresh")).to_have_count(0)
        if not at:
            page.evaluate("window.heading = document.querySelector('.answer h2')")
    streamed = answer.inner_html()
    model.write("[DONE]")
    expect(page.get_by_role("button", name="Retry")).to_be_visible()
    for selector, texts in {
        "h2": ["Plan 🙂"],
        "strong > em, strong > code": ["and", "a*b"],
        "> p": ["Bold and a*b, $a**3 + b**3$, site."],
        "a[href='http://127.0.0.1/a_(b)']": ["site"],
        "ol[start='3'] > li > p": ["three", "four"],
        "ol ul > li": ["inner"],
        "blockquote": ["quoted"],
        "th, td": ["a", "b", "1", "x|y"],
        "pre": ["if a < b:\n    print('**no**')"],
        "pre .keyword": ["if"],
    }.items():
        assert answer.locator(selector).all_text_contents() == texts
    assert (answer.inner_html(), page.evaluate("heading.isConnected")) == (streamed, True)
    expect(page.get_by_text("Let me think.")).to_be_hidden()
    page.locator(".reasoning summary").press("Enter")
    expect(page.get_by_text("Let me think.")).to_be_visible()
    press(page, "Plain text")
    assert answer.locator("code").text_content() == text


def test_the_stream_does_not_wait_for_the_parser(page):
    model = ScriptedModel(page)
    send(page, "Hi")
    model.write("**One** ")
    expect(page.locator(".answer strong")).to_have_text("One")
    page.evaluate("realFetch = () => new Promise(() => {}), 0")
    model.write("two ", "three")
    expect(page.locator(".answer p")).to_have_text("One two three")


def test_text_stays_text_and_a_broken_stream_says_so(page):
    markup = "<img src=x onerror=alert(1)><script>alert(1)</script> [a](JavaScript:alert(1))"
    model = ScriptedModel(page)
    send(page, markup)
    model.write(f"{markup}\n\n![picture](http://127.0.0.1/p.png)\n\n{'**a [`_' * 2000}", None)
    expect(page.locator("#exchanges .problem")).to_contain_text("broke off")
    expect(page.locator(".answer a")).to_have_text(["picture"])
    assert page.locator(".question, .answer > p").all_text_contents()[:2] == [markup, markup]
    assert page.locator("#exchanges, #chats").locator("img, script").count() == 0


def test_a_conversation_that_outgrew_the_context_goes_on_without_its_oldest_turns(page):
    model = ScriptedModel(page)
    model.answer("Talk.", "word " * 600)
    model.answer("More.", "No.")
    page.reload()
    set_up_chat(page, max_tokens=4)
    send(page, "Hi")
    problem = page.locator("#exchanges .problem").last
    expect(problem).to_contain_text("conversation has outgrown the model's context of 512 tokens")
    press(page, "Leave out the oldest turns")
    expect(page.locator(".figures").last).to_have_text(FIGURES)
    expect(page.locator(".note")).to_have_text(["Left out of later turns", "", ""])
    press(page, "Include again")
    send(page, "word " * 600)
    expect(problem).to_contain_text("This message is too long for the model's context")
    set_up_chat(page, system="word " * 600)
    send(page, "Hi")
    expect(problem).to_contain_text("The system prompt in Settings is too long")
    expect(page.get_by_role("button", name="Leave out the oldest turns")).to_have_count(0)

    press(page, "New chat")
    set_up_chat(page, max_tokens="", schema=ENDLESS)
    send(page, "word " * 440)
    expect(page.locator(".limit")).to_contain_text("context of 512 tokens is full")


def test_on_a_phone_the_conversation_keeps_its_room(page):
    page.set_viewport_size(PHONE)
    page.reload()

    def room():
        return page.locator("#transcript").bounding_box()["height"]

    assert room() > 400
    assert page.locator("#model-name").bounding_box()["width"] > 300
    page.locator("#live summary").click()
    assert room() > 300
    set_up_chat(page, temperature=0)
    assert room() > 230
    assert fits_the_width(page)
    # The on-screen keyboard leaves only this height.
    page.set_viewport_size(PHONE | {"height": 340})
    assert room() > 110
    page.set_viewport_size(PHONE)
    ScriptedModel(page).answer("Hi", "`" + "wide" * 50 + "`")
    expect(page.locator("#settings")).to_be_hidden()
    assert fits_the_width(page)
    press(page, "New chat")
    press(page, "Chats")
    page.get_by_role("button", name="Hi", exact=True).click()
    expect(page.locator(".question")).to_have_text("Hi")
    expect(page.locator("#chats")).to_be_hidden()


@pytest.mark.slow
def test_the_library_images_and_a_server_that_goes_away(tab, home, tiny_model, tmp_path):
    (folder := tmp_path / "library").mkdir()
    (folder / "eyes.gguf").write_bytes(tiny_model.read_bytes())
    write_projector(folder / "mmproj-eyes.gguf", "gemma3")
    picture = noise(1)
    with serving(home, f"one={tiny_model}", "--models-dir", folder, "--ctx", 512) as server:
        tab.goto(server.url)
        loaded = tab.locator("optgroup[label=Loaded] option")
        expect(loaded).to_have_text(["one"])
        drop(tab, "a.png", picture, "image/png")
        expect(tab.locator("#chat-problem")).to_contain_text("Choose one that can, such as eyes")
        tab.get_by_label("Model", exact=True).select_option("eyes")
        drop(tab, "a.heic", picture, "image/heic")
        expect(tab.locator("#chat-problem")).to_contain_text("a.heic is not a JPEG")
        for count, how in enumerate(["drop", "paste", "drop"], 1):
            drop(tab, "a.png", picture, "image/png", how)
            expect(tab.locator("#draft-images img")).to_have_count(count)
        tab.get_by_label("Remove the image").first.click()
        set_up_chat(tab, max_tokens=4)
        tab.reload()
        expect(tab.locator("#draft-images img")).to_have_count(2)
        expect(tab.get_by_label("Add an image")).to_be_visible()
        tab.set_viewport_size(PHONE)
        assert fits_the_width(tab)
        send(tab, "Hi")
        expect(tab.locator(".figures")).to_have_text(re.compile("tokens/s.* eyes$"))
        eventually_true(tab, "document.querySelector('#exchanges img').naturalWidth === 48")
        expect(loaded).to_have_text(["one", "eyes (reads images)"])
        ScriptedModel(tab).answer("And?", "Yes.")
        kinds = [part["type"] for part in tab.evaluate("asked[0].messages[0].content")]
        assert kinds == ["image_url", "image_url", "text"]
        tab.evaluate("fetch = realFetch, 0")
    expect(tab.locator("#server-state")).to_have_text("The server doesn't answer")
    send(tab, "Still there?")
    expect(tab.locator("#exchanges .problem").last).to_contain_text("doesn't answer")
