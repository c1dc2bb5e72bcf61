"""How a notebook shows schedules and benchmarks."""

import html
import re

# They can be read on a light and on a dark background.
_COLOURS = {
    "#c2571a": ("parallel", "gpu_blocks"),
    "#2b7bd6": ("vectorized", "gpu_threads", "gpu_lanes"),
    "#2e9a57": ("unrolled", "tensorized"),
}


def loops(tree: str) -> str:
    text = html.escape(tree)
    for colour, kinds in _COLOURS.items():
        bold = rf'<b style="color: {colour}">\1</b>'
        text = re.sub(rf"(?<= in )({'|'.join(kinds)})(?=\()", bold, text)
    return f"<pre>{text}</pre>"


def schedule(tree: str, directives: str) -> str:
    listing = f"<summary>Directives</summary><pre>{html.escape(directives)}</pre>"
    return f"{loops(tree)}<details>{listing}</details>"


def page(document: str) -> str:
    """In a frame, so that its styles stay its own."""
    style = "width: 100%; height: 820px; border: 0"
    text = html.escape(document)
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{text}"></iframe>'
