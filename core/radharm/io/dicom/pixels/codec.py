"""Decoding compressed frames in a process of their own.

On corrupted data, native codecs may abort or hang, or only print a warning and return made-up pixels. In a
child process, an abort or a hang costs only one file, and a warning can be caught.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from radharm.errors import CaseError

MAX_SECONDS = 60


class _Codec:
    """One child, started on first use. It ends when its input is closed, so it never outlives its parent."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop)

    def ask(self, request: dict[str, Any], data: bytes) -> tuple[dict[str, Any], bytes]:
        with self._lock:
            for _ in range(2):  # The first failure may be that of a child that something else has ended.
                try:
                    return self._exchange(request, data)
                except (OSError, EOFError, ValueError):
                    self._stop()
                except BaseException:
                    self._stop()
                    raise
        return {"error": f"the decoder crashed, or took over {MAX_SECONDS} s"}, b""

    def _exchange(self, request: dict[str, Any], data: bytes) -> tuple[dict[str, Any], bytes]:
        if self._child is None:
            command = [sys.executable, "-P", str(Path(__file__).with_name("codec_process.py"))]
            self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        requests, replies = self._child.stdin, self._child.stdout
        assert requests is not None
        assert replies is not None
        requests.write(json.dumps({**request, "size": len(data)}).encode() + b"\n" + data)
        requests.flush()
        reply = json.loads(replies.readline())
        pixels = replies.read(reply["size"])
        if len(pixels) < reply["size"]:
            raise EOFError
        return reply, pixels

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child is not None and _codecs.get(os.getpid()) is self:
            with suppress(OSError), child:
                child.kill()


# By process, since a forked worker must not share its parent's pipes.
_codecs: dict[int, _Codec] = {}


def decode(syntax: str, data: bytes, layout: dict[str, Any]) -> np.ndarray:
    """One frame's stored values. `layout` holds the options of pydicom's decoders."""
    codec = _codecs.get(os.getpid()) or _codecs.setdefault(os.getpid(), _Codec())
    reply, pixels = codec.ask({"syntax": syntax, "layout": layout, "seconds": MAX_SECONDS}, data)
    if "error" in reply:
        raise CaseError(f"the compressed pixel data are corrupted or cannot be decoded ({reply['error']})")
    return np.frombuffer(pixels, reply["dtype"]).reshape(layout["rows"], layout["columns"])
