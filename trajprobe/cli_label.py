"""The command that serves the labelling page."""

import getpass
import os
import shlex
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated
lazy import webbrowser

from typer import Argument, Option

lazy from trajprobe.analysis.labelling.desk import Desk
lazy from trajprobe.analysis.labelling.server import serve


def label(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders. The clips of several are mixed.")],
    name: Annotated[str | None, Option(help="Who is labelling. Default: your login name.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Only this many samples of each run, drawn at random.")] = None,
    port: Annotated[int, Option(min=0, max=65535, show_default=False, help="Default: a free one.")] = 0,
    browser: Annotated[bool, Option(help="Open the page, if this terminal is on a desktop.")] = True,
) -> None:
    """Label clips yourself in a browser, blind to step and model. Run it again to resume."""
    desk = Desk(runs, getpass.getuser() if name is None else name, limit)
    server, url = serve(desk, port)
    with suppress(KeyboardInterrupt):
        print(
            f"Labelling as {desk.rater} at {url}",
            f"From another computer, run `ssh -L {server.port}:127.0.0.1:{server.port} THIS_HOST` there first. "
            "If you change the first port, change it in the address too.",
            *desk.notices,
            f"{desk.progress()} Every answer is saved at once; Ctrl-C stops.",
            sep="\n",
            flush=True,
        )
        if browser and _on_desktop():
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.serve_forever()
    print(f"\n{desk.progress()} Run the same command to resume. For the results:")
    for run in runs:
        for command in ("table", "agree"):
            print(" ", shlex.join(["probe-trajectory", command, str(run), "--rater", desk.rater]))


def _on_desktop() -> bool:
    """Elsewhere, `webbrowser` would start a text browser in the terminal."""
    screen = sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    return screen and sys.stdout.isatty() and "SSH_CONNECTION" not in os.environ
