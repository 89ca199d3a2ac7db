"""Read log probabilities in OpenAI's two shapes: a chat's and a completion's."""

from makeway.protocol import Json
from makeway.protocol.events import Logprob


def read_logprobs(scores: Json | None, alternatives: int) -> tuple[Logprob, ...]:
    if not scores:
        return ()
    if "tokens" not in scores:
        return tuple(map(_chat_logprob, scores.get("content") or ()))

    def best(top: dict[str, float] | None) -> tuple[Logprob, ...]:
        ranked = sorted((top or {}).items(), key=lambda item: -item[1])[:alternatives]
        return tuple(Logprob(token.encode(), score) for token, score in ranked)

    rows = zip(scores["tokens"], scores["token_logprobs"], scores["top_logprobs"], strict=True)
    return tuple(Logprob(token.encode(), score, best(top)) for token, score, top in rows)


def _chat_logprob(entry: Json) -> Logprob:
    top = tuple(map(_chat_logprob, entry.get("top_logprobs") or ()))
    return Logprob(bytes(entry.get("bytes") or entry["token"].encode()), entry["logprob"], top)
