"""report.html: one page that needs no other file."""

import base64
import io
from collections.abc import Mapping

import jinja2
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import math_to_image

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
    environment.filters["typeset"] = _typeset
    encoded = {name: base64.b64encode(png).decode() for name, png in images.items()}
    return environment.get_template("page.html").render(result=result, images=encoded)


def _typeset(tex: str) -> str:
    """An SVG of outlines in base 64, so that the reader needs no font and no script."""
    buffer = io.BytesIO()
    math_to_image(f"${tex}$", buffer, FontProperties(size=14, math_fontfamily="cm"), format="svg")
    return base64.b64encode(buffer.getvalue()).decode()
