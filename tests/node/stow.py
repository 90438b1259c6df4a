"""A STOW-RS sender for tests and benchmarks."""

import io
import zipfile
from pathlib import Path

import httpx

from tests.node.bench import encoded
from tests.support import unavailable

WRITABLE = {"web": {"port": 0, "writable": True}}
STUDIES = "/dicom-web/studies"
BOUNDARY = "5f0e7c1a-between-parts"
MULTIPART = {"Content-Type": f'multipart/related; type="application/dicom"; boundary={BOUNDARY}'}


def client_of(url, token):
    return httpx.Client(
        base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=120
    )


def multipart(objects):
    """Yield the pieces of a body that holds data sets, or files' bytes."""
    for one in objects:
        content = one if isinstance(one, bytes) else encoded(one)
        yield f"--{BOUNDARY}\r\nContent-Type: application/dicom\r\n\r\n".encode() + content + b"\r\n"
    yield f"--{BOUNDARY}--\r\n".encode()


def stow(client, objects, path=STUDIES, **headers):
    return client.post(path, content=multipart(objects), headers=MULTIPART | headers)


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def dicomweb_plugin(**settings):
    """The settings that give Orthanc its DICOMweb."""
    plugin = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
    if not plugin.exists():
        unavailable("orthanc-dicomweb is not installed")
    return {"Plugins": [str(plugin)], "DicomWeb": {"Enable": True, **settings}}
