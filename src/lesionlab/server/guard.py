"""Middleware that controls access: Host validation, authentication and security headers."""

import secrets
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}
SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data: blob:; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]


class GuardMiddleware:
    """ASGI middleware that rejects unauthorised requests, and names the model only to authorised ones."""

    def __init__(
        self,
        app: ASGIApp,
        token: str | None,
        loopback_host: str | None,
        public_paths: Collection[str],
        model_id: str,
    ) -> None:
        """Wrap `app`, whose `public_paths` need no token. See `create_app` for the other parameters."""
        self._app, self._token, self._public_paths = app, token, public_paths
        self._allowed_hosts = loopback_host and {loopback_host.lower(), *LOOPBACK_NAMES}
        self._authorised_headers = [*SECURITY_HEADERS, (b"x-model-id", model_id.encode())]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        has_valid_host, has_valid_token = self._has_valid_host(headers), self._has_valid_token(headers)
        extra_headers = self._authorised_headers if has_valid_host and has_valid_token else SECURITY_HEADERS

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *extra_headers]
            await send(message)

        app = self._app
        if not has_valid_host:
            app = JSONResponse({"detail": "The Host header must be localhost or 127.0.0.1."}, 400)
        elif not has_valid_token and scope["path"] not in self._public_paths:
            detail = "Send the server's token in the header 'Authorization: Bearer TOKEN'."
            app = JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        return await app(scope, receive, send_with_headers)

    def _has_valid_host(self, headers: Headers) -> bool:
        # DNS rebinding: a web site could resolve its name to 127.0.0.1 and then read the responses.
        host = headers.get("host", "").lower()
        name, _, port = host.rpartition(":")
        host_name = (name if port.isdecimal() else host).strip("[]")
        return not self._allowed_hosts or host_name in self._allowed_hosts

    def _has_valid_token(self, headers: Headers) -> bool:
        if not self._token:
            return True
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and secrets.compare_digest(
            credentials.encode(), self._token.encode()
        )
