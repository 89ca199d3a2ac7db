"""Test a real vision model through the routes, the commands and jobs."""

import base64
import json
import shutil

import anthropic
import ollama
import openai
import pandas as pd
import pytest
from gguf import GGUFReader

import makeway
from tests.conftest import VISION_MODEL, converted
from tests.support import processes
from tests.support.images import as_file, as_url, part, sign
from tests.support.tables import pdf, saved
from tests.support.wire import user

QUESTION = "What word is written in the image?"
STOP, OPEN = as_file(sign("STOP")), as_file(sign("OPEN"), "JPEG")
ASK = {"temperature": 0, "max_tokens": 12}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model, home = converted(VISION_MODEL, tmp_path_factory), tmp_path_factory.mktemp("home")
    projector = GGUFReader(model.with_name("mmproj-Q8_0.gguf"), "r+")
    # With this size, an image takes 2 tiles instead of 17.
    projector.fields["clip.vision.preproc_image_size"].parts[-1][0] = 512
    projector.data.flush()
    with processes.serving(home, f"eyes={model}", "--ctx", 1024) as process:
        process.home = home
        yield process


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*arguments, status=0, **more):
        done = processes.makeway(*arguments, MAKEWAY_HOME=str(server.home), **more)
        assert done.returncode == status, done.stderr
        return done.stderr + done.stdout

    return command


def chat(client, *content, **more):
    parts = [{"type": "text", "text": e} if isinstance(e, str) else e for e in content]
    return client.chat.completions.create(model="eyes", messages=user(parts), **ASK | more)


def test_a_second_question_shares_the_images_cells_and_another_image_does_not(client):
    asked = [(STOP, QUESTION), (STOP, "Is it red?"), (OPEN, QUESTION)]
    first, second, other = (chat(client, part(image), text) for image, text in asked)
    assert "STOP" in first.choices[0].message.content.upper()
    assert "OPEN" in other.choices[0].message.content.upper()
    assert second.usage.prompt_tokens_details.cached_tokens > 128
    assert other.usage.prompt_tokens_details.cached_tokens < 10


def test_responses_messages_and_ollama(server, client):
    url, data = as_url(STOP), base64.b64encode(STOP).decode()
    shown = [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": QUESTION}]
    source = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": data},
    }
    messages = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0).messages
    llama, options = (
        ollama.Client(server.url, trust_env=False),
        {"temperature": 0, "num_predict": 12},
    )
    turn = {"role": "user", "content": QUESTION, "images": [STOP]}
    greedy = {"model": "eyes", "extra_body": ASK}
    answers = {
        chat(client, part(STOP), QUESTION).choices[0].message.content,
        client.responses.create(input=user(shown), **greedy).output_text,
        messages.create(
            messages=user([source, {"type": "text", "text": QUESTION}]), max_tokens=12, **greedy
        )
        .content[0]
        .text,
        llama.chat("eyes", [turn], options=options).message.content,
        llama.generate("eyes", QUESTION, images=[STOP], options=options).response,
    }
    assert len(answers) == 1 and "vision" in llama.show("eyes").capabilities

    call = {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}],
    }
    result = {"type": "tool_result", "tool_use_id": "a", "content": [source]}
    turns = [*user("Look."), call, *user([result, {"type": "text", "text": QUESTION}])]
    seen = messages.create(messages=turns, max_tokens=12, **greedy)
    assert "STOP" in seen.content[0].text.upper()


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        ({"type": "image_url", "image_url": {"url": "http://127.0.0.1:1/a.png"}}, "fetches no"),
        ({"type": "image_url", "image_url": {"url": "file:///a.png"}}, "opens no file"),
        (part(b"text"), "no JPEG"),
        (part(STOP[: len(STOP) // 2]), "damaged"),
        (part(OPEN[: len(OPEN) // 2]), "damaged"),
    ],
)
def test_refusals(client, image, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        chat(client, image, QUESTION)


def test_too_many_images(client):
    for count, cause in ((101, "may have 100 images"), (9, "maximum context length")):
        with pytest.raises(openai.BadRequestError, match=cause):
            chat(client, *[part(STOP)] * count, QUESTION)


def test_the_commands_and_python(run, server, tmp_path):
    path, greedy = saved(tmp_path, "a.png", STOP), ["--temperature", 0, "--max-tokens", 12]
    assert "STOP" in run("run", QUESTION, "--image", path, *greedy).upper()
    said = run("chat", *greedy, stdin=f"/image none.png\n/image {path}\n{QUESTION}\n")
    assert "no such file" in said and "STOP" in said.upper()
    with makeway.connect(server=server.url) as model:
        assert "STOP" in model.generate(QUESTION, images=[path], **ASK).text.upper()


def test_a_folder_and_a_column_of_paths(run, server, tmp_path):
    def rows(name):
        return pd.read_json(name, lines=True).astype(object).fillna("").to_dict("list")

    (folder := tmp_path / "signs").mkdir()
    for name, data in {
        "a.png": STOP,
        "b.JPG": OPEN,
        "c.png": STOP[:999],
        "notes.txt": "Hi",
    }.items():
        saved(folder, name, data)
    ask = ["--prompt", QUESTION, "--choice", "STOP", "--choice", "OPEN", "--confidence"]
    assert "1 .txt" in run("batch", "signs", *ask, "-o", "a.jsonl", status=3)
    done = rows("a.jsonl")
    assert (done["file"], done["output"]) == (["a.png", "b.JPG", "c.png"], ["STOP", "OPEN", ""])
    assert "damaged" in done["error"][2] and done["confidence"][0] > 0.5

    shutil.copy(folder / "a.png", folder / "renamed.png")
    saved(folder, "list.csv", "id,photo\n1,renamed.png\n2,\n3,gone.png\n4,b.JPG\n")
    said = run("batch", "signs/list.csv", *ask, "--image", "photo", "-o", "b.jsonl", status=3)
    assert "2 of 4 rows are already done" in said and "1 skipped" in said
    done = rows("b.jsonl")
    assert done["output"] == ["STOP", "", "", "OPEN"] and "no such file" in done["error"][2]

    shutil.copy(folder / "b.JPG", folder / "renamed.png")
    schema = {"properties": {"word": {"enum": ["STOP", "OPEN"]}}, "required": ["word"]}
    table = [{"photo": "signs/renamed.png"}]
    (row,) = makeway.batch(table, QUESTION, image="photo", schema=schema, server=server.url)
    assert row == table[0] | {"word": "OPEN", "error": None}


def test_a_scan_among_documents(run, tmp_path):
    (folder := tmp_path / "mail").mkdir()
    saved(folder, "scan.pdf", as_file(sign("OPEN"), "PDF"))
    saved(folder, "typed.pdf", pdf("STOP"))
    run("batch", "mail", "--prompt", f"{{text}}{QUESTION}", "--max-tokens", 20, "-o", "o.jsonl")
    scan, typed = map(json.loads, (tmp_path / "o.jsonl").read_text().splitlines())
    assert "OPEN" in scan["output"].upper() and (scan["text"], typed["text"]) == ("", "STOP")


def test_a_model_without_eyes_refuses_the_job_at_once(home, tiny_model, tmp_path):
    (folder := tmp_path / "signs").mkdir()
    saved(folder, "a.png", STOP)
    with processes.serving(home, tiny_model):
        done = processes.makeway("batch", folder, "--prompt", "What?", "-o", tmp_path / "o.csv")
    assert done.returncode == 2 and "can't see images" in done.stderr
