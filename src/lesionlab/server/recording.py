"""Middleware that gives each request an id, and records its response in the metrics and the audit log."""

import time
import uuid

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lesionlab.server.audit_log import AuditLog
from lesionlab.server.metrics import ServerMetrics


class RecordingMiddleware:
    """ASGI middleware. A route reads `request.state.request_id`, and may set `request.state.outcome`."""

    def __init__(
        self, app: ASGIApp, metrics: ServerMetrics, audit_log: AuditLog | None, model_id: str
    ) -> None:
        """Wrap `app`, which serves the model `model_id`. With an `audit_log` of None, only count."""
        self._app, self._metrics, self._audit_log, self._model_id = app, metrics, audit_log, model_id

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time, request_id, has_responded = time.perf_counter(), uuid.uuid4().hex, False
        state = scope["state"] = {"request_id": request_id, "outcome": {}}

        async def send_and_record(message: Message) -> None:
            nonlocal has_responded
            if message["type"] == "http.response.start":
                has_responded, seconds = True, time.perf_counter() - start_time
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
                # Record the route, never the request path, which the client controls.
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.record_response(route, message["status"], seconds)
                if self._audit_log:
                    self._audit_log.append_record(
                        request_id=request_id,
                        model_id=self._model_id,
                        route=route,
                        code=message["status"],
                        seconds=round(seconds, 4),
                        **state["outcome"],
                    )
            await send(message)

        try:
            await self._app(scope, receive, send_and_record)
        except Exception:
            # Starlette's own 500 response would bypass this middleware.
            if not has_responded:
                response = JSONResponse({"detail": "The server failed. Its error output has the cause."}, 500)
                await response(scope, receive, send_and_record)
            raise
