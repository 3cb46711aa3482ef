"""The back end for any server that speaks OpenAI's chat completions."""

import base64
import json
import os
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2

from trajprobe.probes.verdicts import Backend
from trajprobe.probes.vlm.transport import Busy, Message, RawReply, Refused, Rejected

OPENAI = "https://api.openai.com/v1"
GOOGLE = "https://generativelanguage.googleapis.com/v1beta/openai"
# These hosts need a key, and get only their own. Any other gets OPENAI_API_KEY if it is set, as from other clients.
_KEYS = {
    "api.openai.com": "OPENAI_API_KEY",
    "generativelanguage.googleapis.com": "GEMINI_API_KEY",
    "openrouter.ai": "OPENROUTER_API_KEY",
}
_IMAGE_LIMIT = re.compile(
    r"(at most|maximum of|more than|up to|only|limit of)\W+(\d+|one|a single)\W+images?\b"
    r"|too many\W+(\w+\W+)?images|(maximum|max|limit)\W+(\w+\W+){0,2}number of images"
    r"|\bimages?\b.{0,30}\bper (request|prompt|message)",
    re.IGNORECASE,
)
_SHOWN = 500  # characters of a server's message


def check_url(text: str) -> str:
    """The base URL as it is stored. Errors do not repeat it, since it may hold a key."""
    try:
        url = httpx2.URL(text.strip())
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("--base-url must begin with http:// or https://, as in http://localhost:8000/v1")
    if url.userinfo or url.query or url.fragment:
        raise ValueError("--base-url is stored in the run, so it takes no password or query; set OPENAI_API_KEY")
    return str(url).rstrip("/").removesuffix("/chat/completions")


class Remote:
    def __init__(self, backend: Backend, timeout: float) -> None:
        self._backend, self._url, self._replied = backend, f"{backend.base_url}/chat/completions", False
        self._host = httpx2.URL(self._url).host
        self._variable = _KEYS.get(self._host, "OPENAI_API_KEY")
        self._key = os.environ.get(self._variable, "").strip()
        if not self._key and self._host in _KEYS:
            raise ValueError(f"set {self._variable} to your key for {self._host}")
        if not re.fullmatch(r"[!-~]*", self._key):
            raise ValueError(f"{self._variable} holds a space or a character that no key has")
        self._client = httpx2.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx2.Timeout(timeout, connect=min(timeout, 20)),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
        )

    def close(self) -> None:
        self._client.close()

    def send(self, message: Message) -> RawReply:
        try:
            response = self._client.post(self._url, json=self._body(message))
        except httpx2.RequestError as error:
            text = self._hidden(f"no reply from {self._backend.base_url}: {type(error).__name__}: {error}.")
            unreachable = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            raise (Refused(text) if unreachable and not self._replied else Busy(text)) from None
        self._replied, text, body = True, self._hidden(response.text, 16 if response.is_success else 8), None
        with suppress(ValueError, RecursionError):
            body = json.loads(text)
        if response.is_success:
            with suppress(LookupError, TypeError, AttributeError, ValueError):
                return _reply(body)
        raise self._failure(response, text, body)

    def _body(self, message: Message) -> dict[str, Any]:
        """As few fields as will do: servers refuse those that they do not know."""
        backend, content = self._backend, [_part(part) for part in message.content]
        form: dict[str, Any] = {"type": "json_object"}
        if backend.json_schema:
            form = {"type": "json_schema", "json_schema": {"name": "reply", "schema": message.schema()}}
        body = {
            "model": backend.model,
            "messages": [{"role": "system", "content": message.system}, {"role": "user", "content": content}],
            "response_format": form,
            "temperature": backend.temperature,
            "max_completion_tokens" if backend.base_url == OPENAI else "max_tokens": backend.max_tokens,
        }
        return {name: value for name, value in (body | backend.request_fields).items() if value is not None}

    def _failure(self, response: httpx2.Response, text: str, body: Any) -> Exception:
        error = body[0] if isinstance(body, list) and body else body  # Gemini's errors come in a list
        error = error.get("error") or error if isinstance(error, dict) else {"message": text}
        error = error if isinstance(error, dict) else {"message": error}
        words = str(error.get("message") or error.get("detail") or text)
        words = " ".join("".join(letter if letter.isprintable() else " " for letter in words).split())[:_SHOWN]
        status, code = response.status_code, error.get("code")
        if response.is_success and isinstance(code, int):  # OpenRouter passes a provider's error on under 200
            status = code
        said = f"{self._host} answered {status}: {words.rstrip('.') or response.reason_phrase}."
        if status != 429 and _IMAGE_LIMIT.search(words):
            return Refused(f"{said} Raise the server's image limit, or add --sheets to send one image a call.")
        if status in (401, 403) and not self._key:
            return Refused(f"{said} Set {self._variable}.")
        bad_key = status in (400, 403) and re.search(r"api.?key", words, re.IGNORECASE)  # as Gemini has it
        if status in (401, 402, 404, 405) or response.is_redirect or code == "insufficient_quota" or bad_key:
            return Refused(said)
        if status in (408, 409, 429) or status >= 500:
            return Busy(said, _wait(response, text), rate_limit=status == 429)
        return Rejected(said if status >= 300 else f"{said} That is not a chat completion.")

    def _hidden(self, text: str, shortest: int = 8) -> str:
        """Servers may echo a key. A short one is a dummy, and could be part of an ordinary word."""
        for spelling in (self._key, self._key.replace("/", r"\/")) if len(self._key) >= shortest else ():
            text = text.replace(spelling, "[key]")
        return text


def _part(part: str | bytes) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{base64.b64encode(part).decode()}"}}


def _reply(body: Any) -> RawReply:
    choice, usage = body["choices"][0], body.get("usage") or {}
    message = choice.get("message") or {}
    text, finish = message.get("content") or "", choice.get("finish_reason")
    if not text and (text := message.get("reasoning_content") or "") and not text.rstrip("` \n").endswith(("}", "]")):
        finish = "thinking"  # JSON in the middle of a thought is a draft
    if isinstance(text, list):
        text = "".join(part.get("text") or "" for part in text)
    return RawReply(
        text=text.encode(errors="replace").decode(),
        finish=finish,
        model=body.get("model"),
        tokens_in=usage.get("prompt_tokens") or 0,
        tokens_out=usage.get("completion_tokens") or 0,
    )


def _wait(response: httpx2.Response, text: str) -> float | None:
    """Retry-After, as seconds or a date; or the delay that Gemini names in the body."""
    header = response.headers.get("retry-after", "").strip()
    if match := re.fullmatch(r"(\d+\.?\d*)", header) or re.search(r'"retryDelay":\s*"(\d+\.?\d*)s"', text):
        return float(match[1])
    with suppress(ValueError):
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    return None
