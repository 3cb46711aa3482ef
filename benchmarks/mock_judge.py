"""A chat-completions server on loopback whose replies are scripted, and data in VGI-Bench's layout to try it on."""

import base64
import io
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

from trajprobe.probes.media import write_image

KINDS = {
    '"tier"': "tier",
    '"evaluations"': "window",
    '"n_violations"': "count",
    '"success"': "outcome",
    '"state"': "state",
    '"same_answer"': "same",
}


@dataclass
class Request:
    body: dict
    headers: dict
    time: float = field(default_factory=time.monotonic)

    @property
    def text(self):
        return "".join(part.get("text", "") for part in self.body["messages"][1]["content"])

    @property
    def kind(self):
        form = self.text.rpartition("Reply ")[2]
        return next(kind for name, kind in KINDS.items() if name in form)

    @property
    def frames(self):
        return [int(number) for number in re.findall(r"global_frame (\d+),", self.text)]

    @property
    def images(self):
        urls = [part["image_url"]["url"] for part in self.body["messages"][1]["content"] if "image_url" in part]
        return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


@dataclass
class Response:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def completion(content, finish="stop", **message):
    text = content if isinstance(content, str | None) else json.dumps(content)
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
    return Response({"model": "mock", "choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}})


def flawless(request):
    """The reply of a judge that finds nothing wrong."""
    if request.kind == "count":
        items = int(re.search(r"all (\d+) items", request.text)[1])
        return {"checklist": [{"index": n + 1, "n_violations": 0} for n in range(items)], "overall_reasoning": "Clean."}
    if request.kind == "window":
        comment = f"Nothing amiss in {hash(json.dumps(request.body))}."  # no two clips get the same notes
        return {"evaluations": [{"frame_indices": request.frames, "comment": comment}], "frames_to_inspect_closely": []}
    return {
        "tier": {"tier": 2, "reasoning": "Done."},
        "outcome": {"success": True, "reasoning": "Solved."},
        "state": {"state": "right", "answer": "the route", "reasoning": "Plain."},
        "same": {"same_answer": True, "reasoning": "Alike."},
    }[request.kind]


class MockJudge(ThreadingHTTPServer):
    """`script(request)` gives a Response, a reply's content, or None for the flawless reply."""

    request_queue_size = 256

    def __init__(self, latency=0, *, keep=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.latency, self.keep, self.script, self.requests = latency, keep, lambda _: None, []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.options = f"--rater openai:mock --base-url {self.url}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that timed out has hung up."""

    def take(self):
        """The requests since the last time."""
        taken, self.requests = self.requests, []
        return taken


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        request = Request(json.loads(self.rfile.read(int(self.headers["Content-Length"]))), dict(self.headers))
        self.server.requests.append(request if self.server.keep else None)
        time.sleep(self.server.latency)
        reply = self.server.script(request)
        if not isinstance(reply, Response):
            reply = completion(flawless(request) if reply is None else reply)
        body = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def write_task(root, task, rubric=None, levels=("lv1",), count=1, picture=None, stills=False):
    """One task in the published layout. `picture(level, number)` gives an input image."""
    folder = root / task
    files = {
        f"prompt/video_gen_prompt/{task}.txt": f"Make a video that solves {task}.",
        f"judge_spec/_judge_rubric_{task}.json": json.dumps(
            rubric or {"rubric": [f"Overall task: solve {task}.", "Nothing jumps.", "Nothing melts."]}
        ),
        "judge_spec/_completeness_judge.txt": f"0: no {task}. 1: some {task}. 2: all of {task}.",
    } | ({f"prompt/image_gen_prompt/{task}.txt": f"Draw {task} solved."} if stills else {})
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for level in levels:
        (folder / "input_image" / level).mkdir(parents=True)
        for number in range(1, count + 1):
            image = picture(level, number) if picture else np.full((36, 64, 3), 20 * number % 256, np.uint8)
            write_image(folder / "input_image" / level / f"{task}_{level}_{number:03}.png", image)
    return folder
