"""The web page's conversations lose nothing that a user typed or received."""

import json

import pytest
from playwright.sync_api import expect

from tests.server.web.support import ENDLESS, ScriptedModel, accept, press, send, set_up_chat


@pytest.fixture
def model(page):
    return ScriptedModel(page)


def titles(page):
    return page.locator("#chat-list .title")


def test_a_retry_never_destroys_an_answer(page, model):
    model.answer("Hi", "First.")
    answer, problem = page.locator(".answer"), page.locator("#exchanges .problem")
    for failure in ([{"error": {"message": "Busy."}}], ["Sec", None]):
        press(page, "Retry")
        model.write(*failure)
        page.evaluate("stream = null")
        expect(problem).to_contain_text("The earlier answer is kept.")
        expect(answer).to_have_text("First.")
    press(page, "Retry")
    model.write("Third.", "[DONE]")
    expect(page.get_by_text("3 of 3")).to_be_visible()
    press(page, "Earlier answer")
    expect(answer).to_have_text("Sec")
    press(page, "Earlier answer")
    model.answer("More", "No.")
    assert model.last_turns == ["Hi", "First.", "More"]


def test_a_refused_message_can_be_edited_and_an_answered_one_is_edited_in_a_copy(page):
    send(page, "word " * 600)
    expect(page.locator("#exchanges .problem")).to_contain_text("This message is too long")
    expect(page.locator(".note")).to_have_text("Refused, so later turns leave it out")
    page.get_by_label("Message").fill("typed meanwhile")
    press(page, "Edit")
    expect(page.get_by_label("Message")).to_have_value("word " * 600 + "\n\ntyped meanwhile")
    expect(page.locator(".question")).to_have_count(0)
    model = ScriptedModel(page)
    model.answer("One", "1")
    model.answer("Two", "2")
    page.get_by_role("button", name="Edit").last.click()
    expect(page.get_by_label("Message")).to_have_value("Two")
    model.answer("Three", "3")
    assert model.last_turns == ["One", "1", "Three"]
    expect(titles(page)).to_have_text(["One (edited)", "One"])
    titles(page).last.click()
    expect(page.locator(".answer")).to_have_text(["1", "2"])


def test_a_double_tap_stops_nothing_and_a_stopped_question_goes_with_the_next(page, model):
    page.get_by_label("Message").fill("First")
    page.evaluate("""() => {
        document.getElementById("send").click();
        document.getElementById("stop").click();
    }""")
    page.wait_for_timeout(700)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".note")).to_have_text("Not answered, so it will go with the next message")
    page.evaluate("stream = null")
    model.answer("Second", "Yes.")
    assert model.last_turns == ["First\n\nSecond"]


def test_a_tap_just_after_the_page_has_loaded_is_no_double_tap(page, model):
    page.get_by_label("Message").fill("First")
    page.evaluate("""() => {
        const tap = Object.defineProperty(new MouseEvent("click"), "timeStamp", { value: 1 });
        document.getElementById("send").dispatchEvent(tap);
    }""")
    model.write("Yes.", "[DONE]")
    assert model.last_turns == ["First"]


def test_a_reload_keeps_the_draft_and_the_beginning_of_an_answer(page):
    set_up_chat(page, schema=ENDLESS)
    send(page, "Go on.")
    expect(page.locator(".answer code")).not_to_be_empty()
    page.get_by_label("Message").fill("Half a thou")
    begun = page.locator(".answer code").text_content()
    page.reload()
    expect(page.locator("#exchanges .problem")).to_contain_text("The page was reloaded")
    assert page.locator(".answer code").text_content().startswith(begun)
    expect(page.get_by_label("Message")).to_have_value("Half a thou")


def test_conversations_are_listed_renamed_and_deleted_in_every_tab(page, model, open_page):
    model.answer("Cats?", "Meow.")
    press(page, "New chat")
    send(page, "Dogs?")
    model.write("Wo")
    press(page, "New chat")
    model.write("of.", "[DONE]")
    page.get_by_label("Message").fill("Birds")
    second = open_page()
    expect(titles(second)).to_have_text(["Draft: Birds", "Dogs?", "Cats?"])
    titles(second).nth(1).click()
    expect(second.locator(".answer")).to_have_text("Woof.")
    accept(second, "<b>Pets</b>")
    press(second, "Rename")
    expect(titles(page)).to_have_text(["Draft: Birds", "<b>Pets</b>", "Cats?"])
    second.evaluate("navigator.clipboard.writeText = async (text) => (window.copied = text), 0")
    press(second.locator("#chats"), "Copy")
    assert second.evaluate("copied") == "You:\nDogs?\n\nModel:\nWoof."
    second.once("dialog", lambda dialog: dialog.dismiss())
    press(second, "Delete")
    expect(titles(second)).to_have_count(3)
    accept(second)
    press(second, "Delete")
    expect(titles(page)).to_have_text(["Draft: Birds", "Cats?"])
    page.reload()
    expect(titles(page)).to_have_text(["Draft: Birds", "Cats?"])


def test_two_tabs_that_answer_in_one_conversation_both_keep_their_answer(page, model, open_page):
    model.answer("Start", "Yes.")
    second = open_page()
    titles(second).click()
    send(page, "Left")
    ScriptedModel(second).answer("Right", "R")
    model.write("L", "[DONE]")
    expect(page.locator("#send")).to_be_visible()
    expect(titles(page)).to_have_count(2)
    page.reload()
    endings = set()
    for at in range(2):
        titles(page).nth(at).click()
        endings.add(page.locator(".answer").last.text_content())
    assert endings == {"L", "R"}


def test_the_system_prompt_and_the_schema_stay_with_their_conversation(page, model):
    set_up_chat(page, system="Be a cat.", schema='{"type": "string"}', temperature=0)
    model.answer("Cats?", '"Meow"')
    press(page, "New chat")
    model.answer("Dogs?", "Woof.")
    assert model.last_turns == ["Dogs?"]
    assert page.evaluate("[asked.at(-1).response_format, asked.at(-1).temperature]") == [None, 0]
    page.reload()
    titles(page).last.click()
    model = ScriptedModel(page)
    model.answer("More?", '"No"')
    assert model.last_turns[0] == "Be a cat." and page.evaluate("asked[0].response_format")


def test_a_stored_conversation_gets_the_system_prompt_that_its_tab_had(page, model):
    model.answer("Cats?", "Meow.")
    press(page, "New chat")
    model.answer("Dogs?", "Woof.")
    old = json.dumps({"system": "Be a dog.", "schema": "", "seed": "7"})
    page.evaluate("old => sessionStorage.setItem('makeway.settings', old)", old)
    system = page.locator("#settings [name=system]")
    page.reload()
    expect(system).to_have_value("Be a dog.")
    expect(page.locator("#settings [name=seed]")).to_have_value("7")
    titles(page).last.click()
    page.reload()
    expect(page.locator(".answer")).to_have_text("Meow.")
    expect(system).to_have_value("")
    titles(page).first.click()
    expect(system).to_have_value("Be a dog.")


def test_the_focus_stays_in_the_chat_and_escape_stops_from_anywhere(page, model):
    model.answer("Why `a*b`, **not**?", "So.")
    expect(page.locator(".question")).to_have_text("Why a*b, **not**?")
    expect(page.locator(".question code")).to_have_text("a*b")
    for elsewhere in ("document.activeElement.blur()", "document.querySelector('.title').focus()"):
        press(page, "Retry")
        model.write("More")
        page.evaluate(elsewhere)
        page.keyboard.press("Escape")
        expect(page.locator(".figures")).to_contain_text("Stopped")
        page.evaluate("stream = null")
    accept(page)
    press(page, "Delete")
    expect(page.get_by_label("Message")).to_be_focused()


def test_the_conversation_of_the_first_release_is_taken_over(page):
    chat = [{"question": "Old?", "answer": "Yes.", "reasoning": "", "ending": "stop"}]
    page.evaluate("chat => sessionStorage.setItem('makeway.chat', chat)", json.dumps(chat))
    for _ in range(2):
        page.reload()
        expect(titles(page)).to_have_text(["Old?"])
    titles(page).click()
    expect(page.locator(".answer")).to_have_text("Yes.")
