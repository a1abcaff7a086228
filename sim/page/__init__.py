"""A run or a comparison as one HTML file that needs nothing else. See docs/page.md."""

from .document import Page
from .pages import comparison_page, run_page
from .recorder import Recorder

__all__ = ["Page", "Recorder", "comparison_page", "run_page"]
