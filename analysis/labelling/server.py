"""Serve a desk on loopback, to its own page alone."""

import secrets
import socket
import sys
import threading
from importlib.resources import files
from typing import Any

from flask import Blueprint, Flask, Response, abort, request
from flask.typing import ResponseReturnValue
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from trajprobe.analysis.labelling.content import content
from trajprobe.analysis.labelling.desk import Desk
from trajprobe.analysis.labelling.questions import Question
from trajprobe.probes.store import key_of

_HOST = "127.0.0.1"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Quiet(WSGIRequestHandler):
    def log(self, *_: object) -> None:
        pass


def serve(desk: Desk, port: int) -> tuple[BaseWSGIServer, str]:
    """A server that is listening, and the page's address."""
    token = secrets.token_hex(16)
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise ValueError(f"cannot listen on port {port}: {error.strerror}; choose another --port") from error
    with listener:
        server = make_server(_HOST, port, _app(desk, token), True, request_handler=_Quiet, fd=listener.fileno())
    return server, f"http://{_HOST}:{server.port}/{token}/"


def _app(desk: Desk, token: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config.update(TRUSTED_HOSTS=[_HOST, "localhost"], MAX_CONTENT_LENGTH=1024)  # at any port, for ssh's sake

    @app.before_request
    def guard() -> None:
        own = f"http://{request.host}"
        known = secrets.compare_digest(request.path.split("/")[1].encode(), token.encode())
        if not known or request.headers.get("Origin", own if request.method == "GET" else None) != own:
            abort(403, "Open the address that `probe-trajectory label` printed. It changes at every start.")

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    app.register_blueprint(_Page(desk).routes(), url_prefix=f"/{token}")
    return app


class _Page:
    """An action counts only if it names the current turn, so a stale tab or a repeated request changes nothing."""

    def __init__(self, desk: Desk) -> None:
        self._desk, self._lock = desk, threading.Lock()
        self._salt, self._turn = secrets.token_hex(16), 0
        self._offered: dict[str, Question] = {}
        self._shown: set[str] = set()

    def routes(self) -> Blueprint:
        routes = Blueprint("page", __name__)
        routes.get("/", defaults={"stem": "page", "kind": "html"}, endpoint="index")(self.file)
        routes.get("/<any(page, player):stem>.js", defaults={"kind": "js"}, endpoint="script")(self.file)
        routes.get("/page.css", defaults={"stem": "page", "kind": "css"}, endpoint="style")(self.file)
        routes.get("/view")(self.view)
        routes.get("/question/<name>")(self.question)
        routes.post("/act")(self.act)
        return routes

    def file(self, stem: str, kind: str) -> Response:
        return Response((files(__package__) / f"{stem}.{kind}").read_bytes(), mimetype=_TYPES[kind])

    def view(self) -> ResponseReturnValue:
        with self._lock:
            return self._view()

    def question(self, name: str) -> ResponseReturnValue:
        question = self._offered.get(name) or abort(404)
        try:
            shown = content(question)
        except (ValueError, OSError) as error:
            print(f"A clip cannot be shown: {error}", file=sys.stderr, flush=True)
            return {"problem": "A file is missing or damaged. The terminal says which."}, 422
        self._shown.add(question.key)
        return shown

    def act(self) -> ResponseReturnValue:
        match request.get_json():
            case {"turn": int(turn), "action": str(action)}:
                pass
            case _:
                abort(400)
        with self._lock:
            if turn != self._turn:
                return self._view(), 409
            try:
                note = self._apply(action)
            except ValueError as error:
                return {"problem": str(error)}, 400
            except OSError as error:
                print(f"An answer was not saved: {error}", file=sys.stderr, flush=True)
                return {"problem": f"The run folder cannot be written to: {error.strerror}."}, 507
            self._turn += 1
            return self._view() | {"note": note}

    def _apply(self, action: str) -> str:
        desk = self._desk
        match action:
            case "undo":
                return f"Taken back: {desk.undo()}"
            case "skip":
                desk.skip()
                return "Skipped"
            case "revisit":
                desk.revisit()
                return ""
        if desk.current and desk.current.key not in self._shown:
            raise ValueError("This clip has not been shown.")
        desk.answer(action)
        return f"Saved: {action}"

    def _view(self) -> dict[str, Any]:
        desk = self._desk
        return desk.counts() | {
            "rater": desk.rater,
            "turn": self._turn,
            "kind": desk.current.kind if desk.current else "done",
            "question": self._offer(desk.current),
            "upcoming": self._offer(desk.upcoming),
        }

    def _offer(self, question: Question | None) -> str | None:
        """A name that cannot be looked up in the run folder."""
        if question is None:
            return None
        name = key_of(self._salt, question.key)
        self._offered[name] = question
        return name
