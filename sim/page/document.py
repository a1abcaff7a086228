"""Puts data, markup, style and scripts into one document."""

import html
import json
import re
from collections.abc import Mapping
from importlib.resources import files
from os import PathLike
from typing import Any

from ...toolchain.formats.files import replacing

__all__ = ["Page"]


class Page:
    """`html` is the whole document. As the result of a notebook's cell, a page shows itself."""

    def __init__(self, body: str, data: Mapping[str, Any]) -> None:
        """`body` names the asset that draws the `data`."""
        # With no "<" in the data, no name can end the element that holds it.
        text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")

        def filled(asset: str) -> str:
            if asset == "data":
                return text
            path = files(__package__).joinpath("assets", body if asset == "body" else asset)
            return re.sub(r"\{\{(\S+)\}\}", lambda m: filled(m[1]), path.read_text("utf-8"))

        self.html = filled("document.html")

    def write(self, path: str | PathLike[str]) -> None:
        with replacing(path) as file:
            file.write(self.html.encode())

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles, ids and scripts apart from the notebook's."""
        return (
            '<iframe title="anesim" sandbox="allow-scripts" '
            f'style="width:100%;height:46rem;border:0" srcdoc="{html.escape(self.html)}"></iframe>'
        )
