import json


def user(text):
    return [{"role": "user", "content": text}]


def events(response):
    """Return the objects of a stream of server-sent events, which must end with `[DONE]`."""
    *data, last = [line[6:] for line in response.text.split("\n") if line.startswith("data: ")]
    assert last == "[DONE]"
    return [json.loads(each) for each in data]


def named_events(response):
    frames = [frame.split("\n") for frame in response.text.split("\n\n") if frame[:6] == "event:"]
    found = [json.loads(data.removeprefix("data: ")) for _, data in frames]
    assert [name for name, _ in frames] == [f"event: {event['type']}" for event in found]
    return found


def load(http):
    health = http.get("/health").json()
    return sum([*health["running"].values(), *health["waiting"].values()])
