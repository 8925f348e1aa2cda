"""A trace as a reviewer is shown it: `markdown(cite(trace))`, or `html(cite(trace))`."""

from model.citation.as_html import html
from model.citation.as_markdown import markdown
from model.citation.facts import Citation, cite

__all__ = ["Citation", "cite", "html", "markdown"]
