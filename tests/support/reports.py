"""A model whose every name means something to HTML, Plotly or a spreadsheet, and a reader of reports."""

import json
import re
from html import unescape

SCRIPT, FORMULA, TEMPLATE = "</script><b>", "=1+1", "%{x} $y$ &amp;"
LINK, COMMENT = '<a href="#x">y</a>', "<!--<script>"
DEVICE, RULE, GRAPH = "<i>dev</i>", "<br>rule", "</title><u>"

HOSTILE = f"""
device `{DEVICE}` {{ speed = 1GFLOP/s, bandwidth = 1GB/s, launch = 1us }}
device other {{ speed = 1GFLOP/s, bandwidth = 1GB/s, launch = 1us }}
link * {{ bandwidth = 1GB/s, latency = 1us }}

graph `{GRAPH}`(x: 1KiB) {{
  `{SCRIPT}`: 8KiB = grow(x)
  `{FORMULA}`: 8KiB = spread(x)
  `{TEMPLATE}`: 1KiB = condense(`{SCRIPT}`)
  `{LINK}`: 2KiB = shrink(`{FORMULA}`)
  `{COMMENT}`: 1KiB = join(`{TEMPLATE}`, `{LINK}`)
  return `{COMMENT}`
}}

pin `{SCRIPT}`, `{TEMPLATE}`, `{COMMENT}` on `{DEVICE}`
pin `{FORMULA}`, `{LINK}` on other

rule `{RULE}` {{ match shrink(spread(x)) }}
"""


def panels(path):
    """By title: the panel's HTML."""
    sections = re.findall(r"<section [^>]*><h2>(.*?)</h2>(.*?)</section>", path.read_text("utf-8"))
    return {unescape(title): content for title, content in sections}


def traces(panel):
    """For each figure: its traces by name. Of those that share a name, the first."""
    figures = map(json.loads, re.findall(r'<script type="application/json">(.*?)</script>', panel))
    return [{unescape(trace.get("name", "")): trace for trace in reversed(figure["data"])} for figure in figures]
