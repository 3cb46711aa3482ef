"""With this folder on PYTHONPATH, every process notes in the file $WITNESS each sample folder that it puts in place.

A line is `made` or `again`, the process, and the folder. `again` means that finished work was done once more.
"""

import os
import re
import sys


def note(event, arguments):
    if event == "os.rename" and (found := re.search(r"(samples|clips)/[^/]+/[^/]+/seed\d+$", str(arguments[1]))):
        kind = "again" if os.path.exists(arguments[1]) else "made"  # noqa: PTH110
        with open(os.environ["WITNESS"], "a") as log:  # noqa: PTH123
            log.write(f"{kind} {os.getpid()} {found[0]}\n")


sys.addaudithook(note)
