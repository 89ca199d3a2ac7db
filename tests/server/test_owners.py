"""Other users of the machine can't reach an owner's data or share the owner's cached prompts.

The second user is real: the tests open sockets under another user id, which requires root.
"""

import json
import os
import re
import socket
from contextlib import contextmanager
from types import SimpleNamespace

import httpx2
import pytest

from makeway.machine import peers
from makeway.server.app import create_app
from makeway.server.http.state import ServerState
from makeway.server.settings import Access
from tests.support.processes import eventually, makeway, serving
from tests.support.tables import saved

pytestmark = pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="needs a second user")
OTHER, THIRD = 65534, 65533
SECRET = "salary-271828"
LINE = {"custom_id": SECRET, "url": "/v1/completions", "body": {"prompt": "a", "max_tokens": 1}}


@contextmanager
def as_user(user_id):
    os.seteuid(user_id)
    try:
        yield
    finally:
        os.seteuid(0)


class Visitor:
    def __init__(self, url, user_id=0, **headers):
        self.url, self.user_id, self.headers = url, user_id, headers

    def __call__(self, method, path, **more):
        real = socket.socket

        def own_socket(*arguments, **options):
            with as_user(self.user_id):
                return real(*arguments, **options)

        with pytest.MonkeyPatch.context() as patch, httpx2.Client(verify=False, timeout=60) as http:
            patch.setattr(socket, "socket", own_socket)
            return http.request(method, self.url + path, headers=self.headers, **more)

    def post(self, path, **body):
        reply = self("POST", path, json=body)
        assert reply.is_success, reply.text
        return reply.json()

    def page_job(self, **source):
        if not source:
            files = {"file": ("in.csv", f"text,pay\nHi,{SECRET}\n")}
            source = self("POST", "/internal/page/uploads", files=files).json()
        fields = [{"name": "mood", "kind": "choice", "choices": ["a", "b"]}]
        return self.post(
            "/internal/page/jobs", name="in.csv", prompt="{text}", fields=fields, **source
        )

    def jobs(self):
        return {job["id"] for job in self("GET", "/internal/page/jobs").json()["jobs"]}

    def cached(self, prompt, **more):
        reply = self.post("/v1/completions", prompt=prompt, max_tokens=1, **more)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def command_job(server, folder):
    table = saved(folder, f"{SECRET}.csv", f"text,pay\nHi,{SECRET}\n")
    done = makeway(
        "batch", table, "--choice", "a", "-o", folder / "o.csv", MAKEWAY_HOME=str(server.home)
    )
    assert done.returncode == 0, done.stderr
    return json.loads(makeway("jobs", "list", "--json", MAKEWAY_HOME=str(server.home)).stdout)[0][
        "id"
    ]


@pytest.fixture(scope="module")
def server(tiny_model, tmp_path_factory):
    home = tmp_path_factory.mktemp("owners")
    with serving(home, tiny_model, "--ctx", 1024, "--cache-dir", home / "cache") as process:
        process.home = home
        yield process


@pytest.fixture(scope="module")
def stored(server, tmp_path_factory):
    """Store one of each kind of object as the server's user, and return the ids."""
    own, job = Visitor(server.url), command_job(server, tmp_path_factory.mktemp("job"))
    files = {"file": (f"{SECRET}.jsonl", json.dumps(LINE))}
    file = own("POST", "/v1/files", files=files, data={"purpose": "batch"}).json()["id"]
    batch = own.post("/v1/batches", input_file_id=file, endpoint=LINE["url"])["id"]
    output = eventually(lambda: own("GET", f"/v1/batches/{batch}").json().get("output_file_id"))
    jobs = [job, own.page_job()["id"], own.page_job(job=job)["id"], batch]
    eventually(lambda: all(own("GET", f"/internal/page/jobs/{j}").json()["done"] for j in jobs))
    upload = own("POST", "/internal/page/uploads", files={"file": ("u.csv", f"text\n{SECRET}\n")})
    response = own.post("/v1/responses", input=SECRET, max_output_tokens=1)["id"]
    return SimpleNamespace(
        jobs=jobs, files=[file, output], upload=upload.json()["upload"], response=response
    )


def routes():
    def leaves(router, prefix=""):
        for route in router.routes:
            if inner := getattr(route, "original_router", None):
                yield from leaves(inner, prefix + route.include_context.prefix)
            else:
                yield from ((method, prefix + route.path) for method in route.methods)

    return sorted(leaves(create_app(ServerState(None, None, ""), Access())))


@pytest.mark.parametrize(
    ("user_id", "headers"),
    [
        (OTHER, {}),
        (0, {"X-Forwarded-For": "192.0.2.1"}),
        (0, {"X-Forwarded-Proto": "https"}),
        (0, {"Host": "192.0.2.1"}),
    ],
)
def test_no_route_shows_or_changes_what_is_not_the_callers(server, stored, user_id, headers):
    own, other = Visitor(server.url), Visitor(server.url, user_id, **headers)
    views = ["/internal/page/jobs", "/v1/files", "/v1/batches"]
    before, asked = [own("GET", path).json() for path in views], 0
    body = {
        "name": "in.csv",
        "prompt": "{text}",
        "input": "Repeat that.",
        "max_tokens": 1,
        "rows": [],
        "examples": [],
        "field": "mood",
        "position": 0,
        "label": "a",
        "endpoint": LINE["url"],
        "target": None,
        "input_file_id": stored.files[0],
        "previous_response_id": stored.response,
    }
    for method, path in routes():
        ids = [*stored.jobs, *stored.files, stored.upload] if "_id}" in path else [None]
        for each in ids:
            sources = (
                [{}] if each else [{"upload": stored.upload}, *({"job": j} for j in stored.jobs)]
            )
            for source in sources if "/page/" in path else [{}]:
                whole = re.sub(r"\{.*?\}", each or "x", path) + "?after=-1&field=mood&kind=csv"
                reply = other(method, whole, json=body | source if method == "POST" else None)
                assert SECRET not in reply.text and reply.status_code != 500, (method, path)
                assert not (each and "upload" not in path) or reply.status_code == 404, (
                    method,
                    path,
                )
                assert (
                    each or source or not set(re.findall(r"[\w-]+", reply.text)) & set(stored.jobs)
                )
                asked += 1
    assert asked > 200 and other.jobs() == set()
    assert [own("GET", path).json() for path in views] == before
    assert own.post("/internal/page/preview", name="u.csv", upload=stored.upload)["rows"] == [
        [SECRET]
    ]
    again = {"input": "More", "previous_response_id": stored.response, "max_output_tokens": 1}
    assert [each("POST", "/v1/responses", json=again).status_code for each in (own, other)] == [
        200,
        400,
    ]


def test_each_user_has_jobs_of_their_own_and_reuses_no_others_answers(server, stored):
    own, other, third = (Visitor(server.url, user_id) for user_id in (0, OTHER, THIRD))
    job = other.page_job()
    assert (job["done"], other.jobs(), third.jobs(), own.jobs()) == (
        0,
        {job["id"]},
        set(),
        set(stored.jobs),
    )
    other("DELETE", f"/internal/page/jobs/{job['id']}")


def test_a_prompt_is_cached_only_for_its_owner_and_its_salt(server):
    prompt = "The number is 314159. " * 30
    own, other = Visitor(server.url), Visitor(server.url, OTHER)
    anonymous, forwarded = (
        Visitor(server.url, Host="192.0.2.1"),
        Visitor(server.url, THIRD, Via="a"),
    )
    askers = [
        (own, {}),
        (other, {}),
        (anonymous, {}),
        (own, {"cache_salt": "a"}),
        (other, {"cache_salt": "a"}),
    ]
    assert [each.cached(prompt, **salt) for each, salt in askers] == [0] * 5
    assert all(each.cached(prompt, **salt) > 500 for each, salt in [*askers, (forwarded, {})])
    own.post("/internal/models/unload")  # After the unload, the cached prompt exists only on disk.
    assert Visitor(server.url, THIRD).cached(prompt) == own.cached(prompt, cache_salt="b") == 0
    assert other.cached(prompt) > 500


def test_holders_of_the_key_share_the_pages_jobs_but_not_the_users_own(home, tiny_model, tmp_path):
    with serving(home, tiny_model, "--api-key", "key") as server:
        server.home = home
        own, other = (Visitor(server.url, user, Authorization="Bearer key") for user in (0, OTHER))
        private = command_job(server, tmp_path)
        shared, copy = own.page_job()["id"], own.page_job(job=private)["id"]
        assert (own.jobs(), other.jobs()) == ({private, shared, copy}, {shared})
        assert other("GET", f"/internal/jobs/{private}/results?after=-1").status_code == 404


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("asks_the_kernel", [True, False])
def test_a_connection_is_its_users_only_while_that_user_holds_it(
    monkeypatch, host, asks_the_kernel
):
    monkeypatch.setattr(peers, "IS_INSTANT", asks_the_kernel)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, 0), family=family)
    except OSError:
        listener = socket.create_server(("127.0.0.2", 0))
    with listener:
        with as_user(OTHER if asks_the_kernel else 0):
            client = socket.socket(listener.family)
        with client:
            client.connect(server := listener.getsockname()[:2])
            assert (
                peers.user_of(address := client.getsockname()[:2], server)
                == OTHER * asks_the_kernel
            )
        assert peers.user_of(address, server) is None
        assert peers.user_of(server, ("127.0.0.1", 1)) is None
