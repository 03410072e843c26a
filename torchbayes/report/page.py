"""report.html: one page that needs no other file."""

import base64
from collections.abc import Mapping

import jinja2

from torchbayes.report.result import Result, shown


def render_page(result: Result, images: Mapping[str, bytes]) -> str:
    """`images` holds each picture's PNG under its section's prefix and its name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("torchbayes.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shown"] = shown
    environment.filters["kind"] = lambda item: type(item).__name__
    encoded = {name: base64.b64encode(png).decode() for name, png in images.items()}
    return environment.get_template("page.html").render(result=result, images=encoded)
