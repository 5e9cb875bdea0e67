"""The `serve` command: a web page and an HTTP API."""

import ipaddress
import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import uvicorn

from lesionlab.commands.load_model import load_model
from lesionlab.errors import InputError
from lesionlab.model.ensemble import ModelPath
from lesionlab.options import validate_range
from lesionlab.runtime.progress import log
from lesionlab.server.app import create_app
from lesionlab.server.audit_log import AuditLog
from lesionlab.server.similar_cases import SimilarCaseFinder

TOKEN_VARIABLE = "LESIONLAB_TOKEN"


@dataclass(frozen=True)
class Served:
    """The result of `serve`. `address` is the URL that it served at."""

    address: str

    def summary(self) -> str:
        """Return the text that the command line prints."""
        return f"Stopped serving at {self.address}"


def serve(
    *,
    model: ModelPath = None,
    port: int = 8000,
    host: str = "127.0.0.1",
    token: str | None = None,
    similar: str | Path | pd.DataFrame | None = None,
    audit_log: str | Path | None = None,
    prevalence: float | None = None,
    sensitivity: float | None = None,
    threshold: float | None = None,
) -> Served:
    """Serve a model over HTTP until the process is interrupted.

    Args:
        model: A run, a run directory or its `model/`. None uses the starter model.
        port: The TCP port. 0 selects a free one.
        host: The address to listen on. Any other than loopback requires a token.
        token: The bearer token that clients must send. None reads `LESIONLAB_TOKEN`.
        similar: A labelled data set whose nearest cases are shown, with their images and ids.
        audit_log: A file to which one JSON line is appended per request.
        prevalence: Malignant fraction to adjust the probabilities to.
        sensitivity: Resets the decision threshold for this target, from the model's validation scores.
        threshold: The lowest `p_malignant` that is flagged.

    Returns:
        The server's URL, after it has stopped.

    Raises:
        InputError: An option is invalid, a required token is missing, the model is damaged, `similar`
            cannot be read, `audit_log` cannot be written, or the port cannot be bound.
    """
    token = token or os.environ.get(TOKEN_VARIABLE)
    if token and not (token.isascii() and token.isprintable() and token == token.strip()):
        raise InputError(
            f"--token or {TOKEN_VARIABLE} must be printable ASCII without leading or trailing spaces, "
            "because it is sent in an HTTP header."
        )
    validate_range("port", port, ge=0, le=65535, hint="Pass 0 for any free port.")
    try:
        family, _, _, _, socket_address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host {host} cannot be resolved. Pass an address such as 127.0.0.1.") from error
    is_loopback = ipaddress.ip_address(socket_address[0]).is_loopback
    if not (is_loopback or token):
        raise InputError(
            f"--host {host} is reachable from other machines and needs a token. Set {TOKEN_VARIABLE}."
        )
    classifier = load_model(model, prevalence=prevalence, sensitivity=sensitivity, threshold=threshold)
    app = create_app(
        classifier,
        token,
        host if is_loopback else None,
        audit_log=None if audit_log is None else AuditLog(Path(audit_log)),
        case_finder=None if similar is None else SimilarCaseFinder(classifier, similar),
    )
    try:
        listener = socket.create_server(socket_address, family=family, backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --port.") from error
    with listener, suppress(KeyboardInterrupt):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        log.warning("Serving at %s until Ctrl-C. This is research software, not a medical device.", url)
        # No access log: a request URL could contain a patient's file name.
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=5,
        )
        uvicorn.Server(config).run([listener])
    return Served(url)
