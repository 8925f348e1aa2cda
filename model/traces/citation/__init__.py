"""A trace as a reviewer is shown it: `markdown(cite(trace))`, or `html(cite(trace))`."""

from model.traces.citation.as_html import html
from model.traces.citation.as_markdown import markdown
from model.traces.citation.facts import Citation, cite

__all__ = ["Citation", "cite", "html", "markdown"]
