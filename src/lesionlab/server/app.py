"""The FastAPI application and its routes."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from lesionlab.images.decoding import TOO_LARGE_REASON, UnreadableImage
from lesionlab.inference.classifier import LesionClassifier
from lesionlab.model.prediction_rows import OK, P_MALIGNANT, UNREADABLE
from lesionlab.server import description
from lesionlab.server.audit_log import AuditLog
from lesionlab.server.cases import Case, build_response, parse_case
from lesionlab.server.fields import list_fields
from lesionlab.server.guard import GuardMiddleware
from lesionlab.server.metrics import ServerMetrics
from lesionlab.server.model_summary import NOTICE, summarize_model
from lesionlab.server.overlays import OverlayRenderer, encode_preview
from lesionlab.server.recording import RecordingMiddleware
from lesionlab.server.scorer import Scorer
from lesionlab.server.similar_cases import SimilarCaseFinder
from lesionlab.server.spreadsheets import match_table_rows
from lesionlab.server.uploads import UploadReceiver

STATIC_DIRECTORY = Path(__file__).with_name("static")
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
STATIC_ROUTES = {
    "/" if path.suffix == ".html" else f"/{path.name}": path
    for path in STATIC_DIRECTORY.iterdir()
    if path.suffix in MEDIA_TYPES
}
PUBLIC_PATHS = {*STATIC_ROUTES, "/healthz"}
"""Served without a token: they reveal nothing about the model, and the page must load to prompt for it."""
SLOW_REQUEST_WEIGHT = 16
"""The load of a saliency map or a spreadsheet, in /v1/predict requests."""
CLIENT_CLOSED_REQUEST = 499
"""nginx's status code for a request that its client abandoned."""

Repeat = Annotated[
    bool,
    Query(description="These images were scored before, so the drift metrics must not count them again."),
]


def create_app(
    classifier: LesionClassifier,
    token: str | None = None,
    loopback_host: str | None = "127.0.0.1",
    *,
    case_finder: SimilarCaseFinder | None = None,
    audit_log: AuditLog | None = None,
) -> FastAPI:
    """Create the application.

    Args:
        classifier: The model to serve.
        token: The bearer token that clients must send. None disables authentication.
        loopback_host: The loopback name that the server listens on, for validating the Host header.
            None if other machines can reach the server.
        case_finder: The reference set of `/v1/similar`. None omits that route.
        audit_log: Receives one record per request.

    Returns:
        The ASGI application.
    """
    # FastAPI's documentation pages are disabled because they load scripts from other hosts.
    app = FastAPI(
        title="lesionlab", version=version("lesionlab"), summary=NOTICE, docs_url=None, redoc_url=None
    )
    model, manifest = classifier.ensemble, classifier.ensemble.manifest
    receiver, scorer, renderer = UploadReceiver(), Scorer(model), OverlayRenderer(model)
    fields = list_fields(manifest)
    metrics = ServerMetrics(manifest, model.model_id, lambda: receiver.load)
    model_summary = summarize_model(model, case_finder is not None)
    table_pool = ThreadPoolExecutor(1)  # A compressed workbook can take much memory to parse.
    app.add_middleware(
        GuardMiddleware,
        token=token,
        loopback_host=loopback_host,
        public_paths=PUBLIC_PATHS,
        model_id=model.model_id,
    )
    app.add_middleware(RecordingMiddleware, metrics=metrics, audit_log=audit_log, model_id=model.model_id)

    def create_response(request: Request, content: dict[str, Any]) -> JSONResponse:
        return JSONResponse(content | {"model_id": model.model_id, "request_id": request.state.request_id})

    async def score_case(request: Request, case: Case, is_repeat: bool) -> dict[str, Any]:
        result = await scorer.score_case(case)
        for row in result.image_rows:
            metrics.image_counter.labels(row["status"]).inc()
        if result.row["status"] == UNREADABLE:
            raise _create_unreadable_error(result.row["reason"])
        if not is_repeat:
            metrics.record_case([row for row in result.image_rows if row["status"] != UNREADABLE])
        content = build_response(case, result, fields)
        request.state.outcome = {
            name: content.get(name) for name in ("image_count", "status", P_MALIGNANT, "threshold", "flagged")
        }
        return content

    # Route names determine the OpenAPI operation ids, which generated clients depend on.
    @app.post(
        "/v1/predict", name="predict", **description.describe_case_route(manifest, include_images=False)
    )
    async def predict_case(request: Request, repeat: Repeat = False) -> JSONResponse:
        """Return a lesion's row of a predictions table. If it is rejected, its status is `unfamiliar`."""
        async with receiver.receive_form(request) as form:
            return create_response(request, await score_case(request, parse_case(form, fields), repeat))

    @app.post("/v1/explain", name="explain", **description.describe_case_route(manifest, include_images=True))
    async def explain_case(
        request: Request,
        class_name: Annotated[
            str | None, Query(alias="class", description="The class to explain; by default `prediction`.")
        ] = None,
        repeat: Repeat = False,
    ) -> JSONResponse:
        """Return the row, plus the first usable image and its overlays as data URIs."""
        async with receiver.receive_form(request, SLOW_REQUEST_WEIGHT) as form:
            if class_name not in (None, *manifest.classes):
                raise HTTPException(422, f"class must be one of {', '.join(manifest.classes)}.")
            content = await score_case(request, case := parse_case(form, fields), repeat)
            index = [image["status"] for image in content["images"]].index(content["status"])
            rendering = renderer.render_images(
                case.files[index].contents,
                case.metadata.select_rows(slice(index, index + 1)),
                (class_name or content["prediction"]) if content["status"] == OK else None,
            )
            return create_response(request, content | await _cancel_on_disconnect(request, rendering))

    @app.post("/v1/preview", name="preview", **description.describe_preview_route())
    async def render_preview(request: Request) -> JSONResponse:
        """Return the first image as a JPEG data URI, for formats that a browser cannot display."""
        async with receiver.receive_form(request) as form:
            try:
                photograph = await asyncio.to_thread(encode_preview, form.files["image"][0].contents)
            except UnreadableImage as error:
                raise _create_unreadable_error(str(error)) from error
            return create_response(request, {"photograph": photograph})

    @app.post("/v1/table", name="table", **description.describe_table_route())
    async def read_spreadsheet(request: Request) -> JSONResponse:
        """Return each named image's lesion, image type and inputs in a spreadsheet; null without a row."""
        async with receiver.receive_form(request, SLOW_REQUEST_WEIGHT, ("table", "images")) as form:
            table, names = form.files["table"][0], form.files["images"][0]
            rows = await asyncio.wrap_future(
                table_pool.submit(match_table_rows, table, names.contents, fields)
            )
            return create_response(request, {"rows": rows})

    if case_finder:

        @app.post("/v1/similar", name="similar", **description.describe_similar_route())
        async def find_similar_cases(request: Request) -> JSONResponse:
            """Return the reference cases nearest to the first image; none if it gets no prediction."""
            async with receiver.receive_form(request) as form:
                cases = await asyncio.to_thread(case_finder.find_cases, form.files["image"][0].contents)
                return create_response(request, {"similar": cases})

    @app.get("/v1/model")
    async def describe_model(request: Request) -> JSONResponse:
        """Return the model's classes, inputs, decision threshold and model card."""
        return create_response(request, model_summary)

    @app.get("/healthz", name="health")
    async def get_health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", name="metrics", response_class=Response)
    async def get_metrics() -> Response:
        """Return the server's metrics in the Prometheus text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    for path in STATIC_ROUTES:
        app.get(path, include_in_schema=False)(_get_static_file)
    return app


async def _get_static_file(request: Request) -> Response:
    path = STATIC_ROUTES[request.scope["route"].path]
    return Response(path.read_bytes(), media_type=MEDIA_TYPES[path.suffix])


async def _cancel_on_disconnect[Result](request: Request, work: Coroutine[Any, Any, Result]) -> Result:
    """Await `work`, or cancel it and raise `HTTPException` if `request`'s client disconnects first."""

    async def wait_for_disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    work_task, disconnect_task = asyncio.create_task(work), asyncio.create_task(wait_for_disconnect())
    try:
        await asyncio.wait([work_task, disconnect_task], return_when=asyncio.FIRST_COMPLETED)
        if not work_task.done():
            raise HTTPException(CLIENT_CLOSED_REQUEST, "The client closed the connection.")
        return work_task.result()
    finally:
        work_task.cancel()
        disconnect_task.cancel()


def _create_unreadable_error(reason: str) -> HTTPException:
    return HTTPException(413 if reason == TOO_LARGE_REASON else 422, f"The file cannot be used: {reason}.")
