"""Test `makeway chat` in a real terminal.

The tests save the conversation to see what the model was sent.
"""

import json
import os

import pexpect
import pytest

from tests.support.processes import MAKEWAY, makeway, serving

PASTE = "\x1b[200~{}\x1b[201~"


@pytest.fixture(scope="module")
def server(real_model, tiny_model, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with serving(home, f"smol={real_model}", f"org/tiny={tiny_model}", "--ctx", 1024) as process:
        process.home = home
        yield process


class Terminal:
    def __init__(self, home, *arguments):
        self.home = home
        environment = {"MAKEWAY_HOME": str(home), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        command = [*MAKEWAY[1:], *arguments, "--max-tokens", "4", "--temperature", "0"]
        self.child = pexpect.spawn(
            MAKEWAY[0], command, env=os.environ | environment, encoding="utf-8", timeout=60
        )
        self.wait_for("/help lists")

    def wait_for(self, text):
        """Wait for `text`, and then until the prompt reads keys again.

        The prompt shows that it is ready by switching bracketed paste on.
        """
        self.child.expect_exact(text)
        self.child.expect_exact("\x1b[?2004h")

    def enter(self, keys, reply="tokens/s"):
        self.child.send(keys + "\r")
        self.wait_for(reply)

    def saved(self):
        self.enter("/save test --overwrite", "Saved")
        return json.loads((self.home / "chats" / "test.json").read_text())

    def questions(self):
        return [each["content"] for each in self.saved()["messages"][::2]]


@pytest.fixture
def terminal(server):
    terminal = Terminal(server.home, "chat")
    yield terminal
    terminal.child.sendeof()
    assert "Traceback" not in terminal.child.read()
    terminal.child.close()
    assert terminal.child.exitstatus == 0


def test_several_lines_are_one_message(terminal):
    terminal.enter(PASTE.format("  def f():\r\r    pass"))
    terminal.enter("unmarked\rpaste")
    terminal.enter("one\x1b\rtwo")
    terminal.child.send('"""/set is\r')
    terminal.child.expect_exact("\n")
    terminal.enter('what?"""')
    expected = ["  def f():\n\n    pass", "unmarked\npaste", "one\ntwo", "/set is\nwhat?"]
    assert terminal.questions() == expected


def test_ctrl_c_drops_a_line_or_stops_an_answer_and_keeps_the_conversation(terminal):
    terminal.enter("First")
    terminal.child.send("half a li\x03")
    terminal.wait_for("goes on")
    terminal.enter("/set max_tokens", "Settings")
    terminal.enter("/set ignore_eos true", "Settings")
    terminal.child.send("Say the word banana.\r")
    terminal.child.expect_exact("\x1b[?2004l")
    terminal.child.expect(r"\w+ \w+ ")
    terminal.child.sendintr()
    terminal.wait_for("Stopped.")
    assert terminal.questions() == ["First", "Say the word banana."]


def test_commands_change_the_conversation_and_never_reach_the_model(terminal):
    for command, reply in [
        ("/sett x 1", "no command /sett"),
        ("/set temprature 1", "Did you mean temperature?"),
        ("/set temperature hot", "temperature: Input should be"),
        ("/set parameter num_ctx 9", "MAKEWAY_CTX"),
        ("/set parameter num_predict 3", "max_tokens 3"),
        ("/set stop 7", 'stop ["7"]'),
        ('/set system """Be brief."""', "is set"),
        ("/model org/tiny", "now org/tiny"),
        ("/model /no/such.gguf", "not found"),
        ("/etc/hosts is what?", "3 tokens"),
        ("/show", "Model: org/tiny"),
        ("/load missing", "Can't read"),
    ]:
        terminal.enter(command, reply)
    saved = terminal.saved()
    assert (saved["model"], saved["system"]) == ("org/tiny", "Be brief.")
    assert saved["settings"] == {"max_tokens": 3, "temperature": 0, "stop": ["7"]}
    assert terminal.questions() == ["/etc/hosts is what?"]


def test_a_saved_conversation_and_the_history_are_private_and_come_back(terminal, server):
    terminal.enter("/model org/tiny", "now")
    terminal.enter("Remember me")
    terminal.enter("/save mine", "Saved 2")
    terminal.enter("/clear", "cleared")
    terminal.enter("/save mine", "exists")
    for name in ("chat-history", "chats/mine.json"):
        assert (server.home / name).stat().st_mode & 0o077 == 0
    later = Terminal(server.home, "run", "smol")
    later.child.send("\x12Remember")  # This is Ctrl-R, which searches the history.
    later.child.expect_exact(" me")
    later.child.send("\x07\x03")
    later.wait_for("goes on")
    later.child.send("/load mi\t")
    later.child.expect_exact("ne")
    later.enter("", "now org/tiny")
    assert later.questions() == ["Remember me"]
    later.child.close()


def test_a_pipe_gives_a_message_for_each_line_or_quoted_block(server, tmp_path):
    lines = f'a\n"""\nb\n\nc\n"""\n/nonsense\n/save {tmp_path}/c.json\n/bye\nd\n'
    done = makeway("chat", "smol", "--max-tokens", 2, stdin=lines, MAKEWAY_HOME=str(server.home))
    messages = json.loads((tmp_path / "c.json").read_text())["messages"]
    assert [each["content"] for each in messages[::2]] == ["a", "b\n\nc"]
    assert done.stderr.count("tokens/s") == 2
