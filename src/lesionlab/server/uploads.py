"""Receiving a multipart form, in memory only and with size and load limits."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import NamedTuple

from fastapi import HTTPException, Request
from starlette.datastructures import ImmutableMultiDict, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

MAX_FILE_BYTES = 64_000_000
"""The limit on the total size of a request's files."""
MAX_FILE_COUNT, MAX_FIELD_COUNT = 16, 256
FORM_OVERHEAD_BYTES = 65_536
"""Allowance for the form's other fields and multipart headers."""
MAX_LOAD, MAX_BUFFERED_BYTES = 128, 512_000_000
"""Limits on the total weight and the total size of the requests in progress."""
UPLOAD_TIMEOUT_SECONDS = 120
FORM_MEDIA_TYPE = "multipart/form-data"


class UploadedFile(NamedTuple):
    """A file's name, as the client gave it, and its contents."""

    name: str
    contents: bytes


class Form(NamedTuple):
    """A form's files and text fields, by field name."""

    files: dict[str, list[UploadedFile]]
    fields: ImmutableMultiDict[str, str]


class _InMemoryParser(MultiPartParser):
    spool_max_size = 2 * MAX_FILE_BYTES


class UploadReceiver:
    """Tracks the requests in progress. It is used only on the event loop, so it needs no lock."""

    def __init__(self) -> None:
        self.load = self._buffered_bytes = 0

    @asynccontextmanager
    async def receive_form(
        self, request: Request, weight: int = 1, file_fields: Collection[str] = ("image",)
    ) -> AsyncIterator[Form]:
        """Read a request's form, and count it towards the limits until the context exits.

        Args:
            request: A multipart request.
            weight: The request's load, in prediction requests.
            file_fields: The fields that must have a file. No other field may have one.

        Yields:
            The parsed form.

        Raises:
            HTTPException: 408 on a timeout or disconnect, 413 for oversized files, 422 for an invalid
                form, or 503 if the server is at a limit.
        """
        if int(request.headers.get("content-length", 0)) > MAX_FILE_BYTES + FORM_OVERHEAD_BYTES:
            raise _create_too_large_error()
        if not request.headers.get("content-type", "").lower().startswith(FORM_MEDIA_TYPE):
            raise _create_form_error("The request is not a form", file_fields)
        if self.load + weight > MAX_LOAD:
            raise _create_busy_error()
        request_bytes = 0

        async def iterate_chunks() -> AsyncGenerator[bytes]:
            nonlocal request_bytes
            async for chunk in request.stream():
                request_bytes, self._buffered_bytes = (
                    request_bytes + len(chunk),
                    self._buffered_bytes + len(chunk),
                )
                if request_bytes > MAX_FILE_BYTES + FORM_OVERHEAD_BYTES:
                    raise _create_too_large_error()
                if self._buffered_bytes > MAX_BUFFERED_BYTES:
                    raise _create_busy_error()
                yield chunk

        parser = _InMemoryParser(
            request.headers,
            iterate_chunks(),
            max_files=MAX_FILE_COUNT,
            max_fields=MAX_FIELD_COUNT,
            max_part_size=1000,
        )
        self.load += weight
        try:
            yield await _parse_form(parser, file_fields)
        finally:
            self.load, self._buffered_bytes = self.load - weight, self._buffered_bytes - request_bytes


async def _parse_form(parser: MultiPartParser, file_fields: Collection[str]) -> Form:
    try:
        async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
            form = await parser.parse()
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, "The upload did not finish.") from error
    except (MultiPartException, ValueError) as error:
        cause = f"The form is malformed, or has over {MAX_FILE_COUNT} files"
        raise _create_form_error(cause, file_fields) from error
    files: dict[str, list[UploadedFile]] = {}
    fields = []
    try:
        for name, value in form.multi_items():
            if isinstance(value, UploadFile):
                files.setdefault(name, []).append(UploadedFile(value.filename or "", await value.read()))
            else:
                fields.append((name, value))
    finally:
        await form.close()
    if files.keys() != set(file_fields):
        raise _create_form_error("A file is missing or is in another field", file_fields)
    if sum(len(file.contents) for field_files in files.values() for file in field_files) > MAX_FILE_BYTES:
        raise _create_too_large_error()
    return Form(files, ImmutableMultiDict(fields))


def _create_form_error(cause: str, file_fields: Collection[str]) -> HTTPException:
    names = " and ".join(f"'{name}'" for name in file_fields)
    return HTTPException(422, f"{cause}. Send {FORM_MEDIA_TYPE}, with the files in {names}.")


def _create_too_large_error() -> HTTPException:
    return HTTPException(413, f"The upload exceeds {MAX_FILE_BYTES // 10**6} MB.")


def _create_busy_error() -> HTTPException:
    return HTTPException(503, "The server is busy. Try again in a second.", {"Retry-After": "1"})
