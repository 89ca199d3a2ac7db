"""Say what to use in place of the routes that llama-server has, and makeway lacks."""

_INSTEAD = {
    "POST /v1/completions": ("/completion", "/completions"),
    "POST /v1/chat/completions": ("/chat/completions",),
    "POST /v1/responses": ("/responses",),
    "POST /v1/embeddings": ("/embedding", "/embeddings"),
    "GET /v1/models, or POST /api/show for a model's template": ("/props", "/models"),
    "GET /v1/models, which lists each adapter as a model": ("/lora-adapters",),
    "GET /health": ("/v1/health",),
    "GET /health or /metrics, and the server's --cache-dir to keep prompts": ("/slots",),
    "POST /tokenize with messages, and then /detokenize": ("/apply-template",),
    "POST /tokenize with messages": (
        *("/chat/completions/input_tokens", "/v1/chat/completions/input_tokens"),
        *("/responses/input_tokens", "/v1/responses/input_tokens"),
    ),
    "`makeway load` and `makeway unload`": ("/models/load", "/models/unload"),
}
_ADVICE = {path: f"Use {instead}." for instead, paths in _INSTEAD.items() for path in paths}
_SOUND = ("/tts", "/audio/", "/v1/audio/")


def advice_for(path: str) -> str | None:
    if path.startswith(_SOUND):
        return "makeway neither reads nor writes sound."
    return _ADVICE.get("/slots" if path.startswith("/slots/") else path.rstrip("/"))
