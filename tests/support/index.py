"""A package index with wheels that we make."""

import hashlib
import io
import zipfile

from tests.support.servers import Site


def wheel(name, version):
    info, data = f"{name}-{version}.dist-info", io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(f"{name}.py", f"VERSION = {version}")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return data.getvalue()


class Index(Site):
    def __init__(self, *releases):
        super().__init__()
        for name, version in (release.split("==") for release in releases):
            file = f"{name}-{version}-py3-none-any.whl"
            content = self.pages[f"/files/{file}"] = wheel(name, version)
            link = f'<a href="/files/{file}#sha256={hashlib.sha256(content).hexdigest()}">{file}</a>'
            page = f"/{name.replace('_', '-')}/"
            self.pages[page] = self.pages.get(page, b"") + link.encode()
