"""The routes behind the web page's chat. They are private, and may change with any release."""

from functools import partial

from fastapi import Request, Response
from pydantic import BaseModel, Field

from makeway.protocol import Json
from makeway.server.http.encoding import json_response
from makeway.server.http.heavy import on_thread
from makeway.server.http.reading import json_router
from makeway.server.http.state import state_of

MAX_MARKDOWN = 200_000

router = json_router(prefix="/internal/page", include_in_schema=False)


class Markdown(BaseModel):
    text: str = Field(max_length=MAX_MARKDOWN)
    is_question: bool = False


@router.post("/markdown")
async def markdown(body: Markdown) -> Response:
    return await on_thread("markdown", partial(_parsed, body))


def _parsed(body: Markdown) -> Response:
    from makeway.server.web.markdown import parsed, with_code_only  # Slow to import.

    return json_response(
        {"nodes": with_code_only(body.text)} if body.is_question else parsed(body.text)
    )


@router.get("/models")
def models(http: Request) -> Json:
    catalog = state_of(http).catalog
    loaded = [catalog.listing_of(model) for model in catalog.loaded()]
    names, files = {listed.info.name for listed in loaded}, {listed.path for listed in loaded}
    return {
        "models": [
            {
                "name": listed.info.name,
                "context": listed.info.ctx,
                "sees": bool(listed.info.projector),
                "loaded": listed.info.name in names if listed.is_own else listed.path in files,
            }
            for listed in catalog.listed()
            if listed.info.kind == "chat"
        ]
    }
