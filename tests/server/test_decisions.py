"""Test `/v1/systemone` with the example from llama.cpp's README."""

import base64
import json
import re

import httpx2
import pytest

from makeway.models.starter import STARTER
from makeway.server.native.decisions import Choice, Score
from tests.conftest import converted
from tests.support import sdists
from tests.support.images import noise
from tests.support.processes import serving
from tests.support.tiny import write_gguf, write_projector

README = (
    (sdists.llama_cpp_source() / "tools/server/README.md")
    .read_text()
    .partition("### POST `/v1/systemone`")[2]
)
BODY = json.loads(re.search(r"-d '(.*?)'", README, re.DOTALL)[1])
THEIR_REPLY = json.loads(re.search(r"```json(.*?)```", README, re.DOTALL)[1])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model, home = converted(STARTER, tmp_path_factory), tmp_path_factory.mktemp("home")
    with serving(home, model, "--ctx", 2048) as process:
        yield process


def answers(http, route="/v1/systemone", **changes):
    reply = http.post(route, json=BODY | changes)
    assert reply.status_code == 200, reply.text
    return reply.json()["answers"]


def shape(value):
    return (
        {key: shape(own) for key, own in value.items()} if isinstance(value, dict) else type(value)
    )


def test_the_reply_has_llama_servers_shape_and_formulas(http):
    reply = http.post("/v1/systemone", json=BODY).json()
    assert shape(reply) == shape(THEIR_REPLY) and reply["usage"]["output_tokens"] == 0
    route, urgency = reply["answers"]["route"], reply["answers"]["urgency"]
    assert route["choice"] == max(route["probabilities"], key=route["probabilities"].get)
    assert sum(route["probabilities"].values()) == pytest.approx(1)
    assert urgency["legend"] == THEIR_REPLY["answers"]["urgency"]["legend"]
    for name, kind in (("route", Choice), ("urgency", Score)):
        theirs = THEIR_REPLY["answers"][name]
        ours = kind(**BODY["questions"][name]).answer(list(theirs["probabilities"].values()))
        for key in theirs.keys() & {"confidence", "score"}:
            assert ours[key] == pytest.approx(theirs[key], abs=0.001)


def test_answers_follow_the_state(http):
    calm = answers(http, state={"message": "Thanks, I love the new colour! No hurry at all."})
    furious = answers(http, state="This is outrageous! My parcel is lost, I need it right now!")
    assert furious["angry"]["noul"] > 0.5 > calm["angry"]["noul"]
    assert furious["urgency"]["score"] > calm["urgency"]["score"]
    assert furious["route"]["choice"] == "shipping"
    charged = answers(http)["route"]["probabilities"]
    assert charged["billing"] > furious["route"]["probabilities"]["billing"]


def test_an_answer_depends_on_no_other_question_and_on_no_lane(http):
    together = answers(http)
    assert answers(http, "/batch/v1/systemone") == together
    for name, question in BODY["questions"].items():
        assert answers(http, questions={"q": question}) == {"q": together[name]}


@pytest.mark.parametrize("route", ["/v1/systemone", "/batch/v1/systemone"])
def test_the_state_is_read_once(http, server, route):
    def tokens(kind):
        lines = re.findall(
            rf"^makeway_{kind}_tokens_total.* (\S+)$", http.get("/metrics").text, re.M
        )
        return sum(map(float, lines))

    # The first use of a question also measures the model's bias, so keep it out of the count.
    answers(http)
    before = tokens("prompt") - tokens("cached")
    reply = http.post(route, json=BODY | {"state": f"{route} " + BODY["state"] * 40}).json()
    assert 0 < tokens("prompt") - tokens("cached") - before < 0.42 * reply["usage"]["input_tokens"]


@pytest.mark.parametrize(
    "question",
    [
        {"type": "choice", "instructions": ["Which?"], "criteria": {"only": {"a": 1}}},
        {
            "type": "choice",
            "instructions": "?",
            "criteria": dict.fromkeys(['a"', "a", 'a".x', "é\n"]),
        },
        {"type": "choice", "instructions": "?", "criteria": dict.fromkeys(map(str, range(255)))},
        {"type": "score", "instructions": {"q": "How?"}, "criteria": ["same", "same", ""]},
    ],
)
def test_unusual_criteria(http, question):
    chances = answers(http, questions={"q": question})["q"]["probabilities"]
    assert len(chances) == len(question["criteria"]) and sum(chances.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"questions": {}}, 400, "questions"),
        ({"questions": {"q": {"type": "essay", "instructions": "?"}}}, 400, "essay"),
        (
            {"questions": {"q": {"type": "score", "instructions": "?", "criteria": ["a"]}}},
            400,
            "criteria",
        ),
        ({"state": None}, 400, "only if there are images"),
        ({"state": "a b " * 3000}, 400, "maximum context length"),
        ({"stream": True}, 400, "stream"),
        (
            {"images": [f"data:image/png;base64,{base64.b64encode(noise(1)).decode()}"]},
            501,
            "can't see images",
        ),
    ],
)
def test_refusals(http, changes, status, cause):
    reply = http.post("/v1/systemone", json=BODY | changes)
    assert reply.status_code == status and cause in reply.json()["error"]["message"]


def test_images_count_wherever_they_are_given(tmp_path, home):
    write_projector(tmp_path / "mmproj.gguf", "gemma3")
    one, two = (f"data:image/png;base64,{base64.b64encode(noise(n)).decode()}" for n in (1, 2))
    with (
        serving(home, write_gguf(tmp_path / "m.gguf", "gemma3")) as server,
        httpx2.Client(base_url=server.url, trust_env=False, timeout=60) as http,
    ):
        part, empty = {"type": "image_url", "image_url": {"url": one}}, [{"content": []}]
        in_state = answers(http, state=[{"content": [part]}])
        assert (
            answers(http, state=empty, files=[one])
            == answers(http, state=empty, images=[one])
            == in_state
        )
        assert answers(http, state=empty, images=[two]) != in_state
        assert (
            http.post("/v1/systemone", json=BODY | {"files": ["file:///a.png"]}).status_code == 400
        )
