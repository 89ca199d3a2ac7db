import json
import re

from playwright.sync_api import expect

from tests.server.web.conftest import KEY
from tests.support.processes import eventually, serving

CHAT = "**/v1/chat/completions"


def say(page, text):
    page.get_by_label("Message").fill(text)
    with page.expect_request(CHAT) as sent:
        page.keyboard.press("Enter")
    return sent.value.post_data_json


def script(page, *events):
    """For what the small model can't be made to write."""
    lines = [e if isinstance(e, str) else json.dumps({"choices": [{"delta": e}]}) for e in events]
    page.route(CHAT, lambda route: route.fulfill(body="".join(f"data: {e}\n\n" for e in lines)))


def test_the_key_is_asked_for_by_keyboard(tab, server):
    tab.goto(server.url)
    expect(tab.get_by_label("API key", exact=True)).to_be_focused()
    tab.keyboard.type("wrong\n")
    expect(tab.get_by_text("The server refused that key.")).to_be_visible()
    tab.keyboard.type(f"{KEY}\n")
    expect(tab.locator("#model-name")).to_have_text("smol")
    tab.reload()
    expect(tab.locator("#model-name")).to_have_text("smol")
    expect(tab.get_by_role("dialog")).to_be_hidden()
    expect(tab.get_by_label("Model", exact=True)).to_be_hidden()


def test_a_conversation_with_settings_a_schema_and_a_retry(page):
    page.get_by_role("button", name="Settings").click()
    page.locator("#settings").get_by_label("System prompt").fill("Be brief.")
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Max tokens", exact=True).fill("16")
    say(page, "What is the capital of France?")
    figures = re.compile(r"[\d.]+ m?s to first token · [\d.]+ tokens/s · \d+ tokens")
    expect(page.locator(".figures")).to_have_text(figures)
    expect(page.locator(".answer")).to_contain_text("Paris")

    page.get_by_label("JSON schema").fill('{"city": "string"}')
    body = say(page, "And of Italy?")
    assert [m["role"] for m in body["messages"]] == ["system", "user", "assistant", "user"]
    assert (body["messages"][0]["content"], body["temperature"]) == ("Be brief.", 0)
    expect(page.locator("#exchanges .problem").last).to_contain_text("'city' at #")

    page.get_by_label("JSON schema").fill('{"properties": ')
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#chat-problem")).to_contain_text("not valid JSON")

    schema = {"properties": {"city": {"enum": ["Rome", "Oslo"]}}, "required": ["city"]}
    page.get_by_label("JSON schema").fill(json.dumps(schema))
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".figures").last).to_have_text(figures)
    page.reload()
    expect(page.locator(".question")).to_have_count(2)
    assert json.loads(page.locator(".answer code").inner_text()) == {"city": "Rome"}


def test_stop_ends_the_request_and_keeps_the_text(page, http):
    page.get_by_role("button", name="Settings").click()
    page.get_by_label("JSON schema").fill('{"type": "string", "pattern": "^[a-z ]{9000}$"}')
    say(page, "Go on and on.")
    expect(page.locator(".answer")).to_contain_text(re.compile('"[a-z ]'))
    page.keyboard.press("Escape")
    expect(page.locator(".figures")).to_contain_text("Stopped")
    eventually(lambda: not http.get("/health").json()["running"]["interactive"])
    assert re.fullmatch('"[a-z ]+', page.locator(".answer code").text_content())


def test_markdown_is_rendered_and_reasoning_is_folded(page):
    text = (
        "# Plan\n**Bold *and* `a*b`**, snake_case_name, 2*3*4, [site](http://127.0.0.1/a_(b)).\n\n"
        "3. three\n   - inner\n\n4. four\n\n> quoted\n\n| a | b |\n|---|:-:|\n| 1 | x\\|y |\n\n"
        "```python\nif a < b:\n    print('**no**')"
    )
    pieces = [{"content": text[at : at + 7]} for at in range(0, len(text), 7)]
    script(page, {"reasoning_content": "Let me think."}, *pieces, "[DONE]")
    say(page, "Hi")
    expect(page.get_by_role("button", name="Retry")).to_be_visible()
    for selector, texts in {
        "h2": ["Plan"],
        "strong > em, strong > code": ["and", "a*b"],
        "> p": ["Bold and a*b, snake_case_name, 2*3*4, site."],
        "a[href='http://127.0.0.1/a_(b)']": ["site"],
        "ol[start='3'] > li > p": ["three", "four"],
        "ol ul > li": ["inner"],
        "blockquote": ["quoted"],
        "th, td": ["a", "b", "1", "x|y"],
        "pre": ["if a < b:\n    print('**no**')"],
    }.items():
        assert page.locator(".answer").locator(selector).all_text_contents() == texts
    expect(page.get_by_text("Let me think.")).to_be_hidden()
    page.locator(".reasoning summary").press("Enter")
    expect(page.get_by_text("Let me think.")).to_be_visible()


def test_text_stays_text_and_a_broken_stream_says_so(page):
    markup = "<img src=x onerror=alert(1)><script>alert(1)</script> [a](JavaScript:alert(1))"
    tangles = f"{'>' * 5000} deep\n\n{'- ' * 5000}x\n\n{'**a [`_' * 2000}"
    script(page, {"content": f"{markup}\n\n![picture](http://127.0.0.1/p.png)\n\n{tangles}"})
    say(page, markup)
    expect(page.locator("#exchanges .problem")).to_contain_text("broke off")
    assert page.locator(".question, .answer > p").all_text_contents()[:2] == [markup, markup]
    assert page.locator("#exchanges").locator("img, script").count() == 0
    assert page.locator(".answer a").all_text_contents() == ["picture"]


def test_several_models_no_key_and_a_server_that_goes_away(tab, home, tiny_model):
    with serving(home, f"one={tiny_model}", f"two={tiny_model}", "--ctx", 128) as server:
        tab.goto(server.url)
        tab.get_by_label("Model", exact=True).select_option("two")
        assert say(tab, "Hi")["model"] == "two"
        expect(tab.locator(".figures")).to_have_text(re.compile("tokens/s.* two$"))
    expect(tab.locator("#server-state")).to_have_text("The server doesn't answer")
    say(tab, "Still there?")
    expect(tab.locator("#exchanges .problem").last).to_contain_text("doesn't answer")
