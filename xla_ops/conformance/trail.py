"""Lets a case say which program it is running, in a way that outlasts a crash of its process."""

import os
from pathlib import Path

# Names a file that belongs to one worker.
VARIABLE = "XLA_OPS_TRAIL"


def leave(text: str) -> None:
    if path := os.environ.get(VARIABLE):
        Path(path).write_text(text)
