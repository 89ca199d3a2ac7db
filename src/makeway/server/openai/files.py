"""OpenAI's Files API, which holds the inputs and outputs of batches."""

from functools import partial
from operator import itemgetter
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Request, UploadFile
from fastapi.responses import FileResponse

from makeway.jobs.store.files import File, FileStore
from makeway.protocol import Json
from makeway.server.http.caller import caller_of, jobs_of
from makeway.server.http.errors import Refusal

Purpose = Literal["batch", "assistants", "fine-tune", "vision", "user_data"]
LONGEST_LIFETIME = 30 * 24 * 3600

router = APIRouter()


@router.post("/files")
def upload(
    file: UploadFile,
    purpose: Annotated[Purpose, Form()],
    http: Request,
    lifetime: Annotated[
        int | None, Form(alias="expires_after[seconds]", ge=1, le=LONGEST_LIFETIME)
    ] = None,
) -> Json:
    content = iter(partial(file.file.read, 2**20), b"")
    name, owner = file.filename or "upload", caller_of(http).owner
    return _describe(files_of(http).add(content, name, purpose, owner, lifetime))


@router.get("/files")
def list_files(
    http: Request,
    purpose: str | None = None,
    after: str | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
    order: Literal["asc", "desc"] = "desc",
) -> Json:
    files = [_describe(f) for f in files_of(http).listed() if purpose in (None, f["purpose"])]
    return page_of(files, after, limit, newest_first=order == "desc")


@router.get("/files/{file_id}")
def retrieve(file_id: str, http: Request) -> Json:
    return _describe(find_file(file_id, http))


@router.get("/files/{file_id}/content")
def content(file_id: str, http: Request) -> FileResponse:
    file = find_file(file_id, http)
    # The file is sent as a download, so that a browser never runs an uploaded page.
    return FileResponse(
        files_of(http).path(file), media_type="application/octet-stream", filename=file["filename"]
    )


@router.delete("/files/{file_id}")
def delete(file_id: str, http: Request) -> Json:
    files_of(http).delete(find_file(file_id, http))
    return {"id": file_id, "object": "file", "deleted": True}


def files_of(http: Request) -> FileStore:
    return FileStore(jobs_of(http))


def find_file(file_id: str, http: Request) -> File:
    if file := files_of(http).get(file_id):
        return file
    raise Refusal(404, f"There is no file {file_id!r}.")


def page_of(items: list[Json], after: str | None, limit: int, *, newest_first: bool) -> Json:
    rest = sorted(items, key=itemgetter("id"), reverse=newest_first)
    if after:
        rest = [i for i in rest if (i["id"] < after if newest_first else i["id"] > after)]
    data = rest[:limit]
    first, last = (data[0]["id"], data[-1]["id"]) if data else ("", "")
    ends = {"first_id": first, "last_id": last, "has_more": len(rest) > limit}
    return {"object": "list", "data": data, **ends}


def _describe(file: File) -> Json:
    shown = {key: value for key, value in file.items() if value is not None and key != "owner"}
    return {"object": "file", "status": "processed", **shown}
