"""The program that decodes compressed frames for `codec`. As a script, it imports nothing of radharm.

A request and a reply are each one line of JSON with a `size`, followed by that many bytes.
"""

import faulthandler
import json
import os
import re
import sys
import tempfile
import warnings
from typing import IO, Any

from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder

# What the codecs print, instead of failing, when they have made pixels up.
_COMPLAINT = re.compile(r"Corrupt JPEG data.*|Premature end.*|The decoded RLE segment contains.*")
_PLUGINS = {
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "gdcm"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
}


def _decode(request: dict[str, Any], data: bytes, printed: IO[bytes]) -> tuple[dict[str, Any], bytes]:
    printed.seek(0)
    printed.truncate()
    try:
        decoder = get_decoder(request["syntax"])
        plugin = _PLUGINS.get(request["syntax"], "")
        if plugin not in decoder.available_plugins:
            plugin = ""
        pixels, _ = decoder.as_array(encapsulate([data]), decoding_plugin=plugin, **request["layout"])
    except Exception as error:  # The codecs meet damage with errors of many types.
        message = str(error) or type(error).__name__
        return {"error": message.splitlines()[-1].strip()}, b""
    sys.stderr.flush()
    printed.seek(0)
    if complaint := _COMPLAINT.search(printed.read().decode(errors="replace")):
        return {"error": complaint[0]}, b""
    return {"dtype": pixels.dtype.str}, pixels.tobytes()


def main() -> None:
    warnings.simplefilter("always")
    requests = sys.stdin.buffer
    with os.fdopen(os.dup(1), "wb") as replies, tempfile.TemporaryFile(buffering=0) as printed:
        os.dup2(printed.fileno(), 1)
        os.dup2(printed.fileno(), 2)
        while line := requests.readline():
            request = json.loads(line)
            data = requests.read(request["size"])
            # This watchdog is a native thread, so it also ends a codec that holds the interpreter's lock.
            faulthandler.dump_traceback_later(request["seconds"], exit=True)
            reply, pixels = _decode(request, data, printed)
            faulthandler.cancel_dump_traceback_later()
            replies.write(json.dumps({**reply, "size": len(pixels)}).encode() + b"\n" + pixels)
            replies.flush()


if __name__ == "__main__":
    main()
