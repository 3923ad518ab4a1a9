"""A project's page on a package index. A worker parses it, and is not told its address, which may hold a password."""

import json
from dataclasses import dataclass
from email.message import Message

import pypi_simple

from appliance.errors import Failure


@dataclass(frozen=True, slots=True)
class File:
    url: str
    """Absolute, or relative to the page."""
    version: str | None
    sha256: str | None
    requires_python: str | None
    yanked: bool


def parse(project: str, content_type: str, content: bytes) -> dict[str, File]:
    heading = Message()
    heading["content-type"] = content_type
    try:
        if heading.get_content_subtype().endswith("json"):
            page = pypi_simple.ProjectPage.from_json_data(json.loads(content))
        elif heading.get_content_subtype().endswith("html"):
            page = pypi_simple.ProjectPage.from_html(project, content, from_encoding=heading.get_content_charset())
        else:
            raise Failure(f"the package index's page for {project} is neither HTML nor JSON")
    except (ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
        raise Failure(f"the package index's page for {project} cannot be read ({type(error).__name__})") from None
    return {
        file.filename: File(file.url, file.version, file.digests.get("sha256"), file.requires_python, file.is_yanked)
        for file in page.packages
    }
