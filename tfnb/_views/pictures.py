"""Pictures as PNG, which every reader of a notebook shows, and the width of their text."""

import base64
import functools
import importlib.util
import re
import unicodedata
from pathlib import Path
from typing import Any

from .cell_outputs import Output

SHARPNESS = 2
_MEASURED_SIZE = 100


def _font_path(bold: bool) -> str:
    """The file of DejaVu Sans, which comes with matplotlib. Importing that would take longer than the picture."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec and spec.origin
    return str(Path(spec.origin).parent / f"mpl-data/fonts/ttf/DejaVuSans{'-Bold' * bold}.ttf")


@functools.cache
def _font(bold: bool) -> Any:
    from PIL import ImageFont

    return ImageFont.truetype(_font_path(bold), _MEASURED_SIZE, layout_engine=ImageFont.Layout.BASIC)


@functools.lru_cache(maxsize=4096)
def _ems(character: str, bold: bool) -> float:
    is_wide = unicodedata.east_asian_width(character) in "WF"  # another font will draw it
    return 1.25 if is_wide else _font(bold).getlength(character) / _MEASURED_SIZE


def text_width(text: str, size: float, bold: bool = False) -> float:
    """The width in DejaVu Sans, in the unit of `size`. Other sans-serif fonts are narrower."""
    return size * sum(_ems(character, bold) for character in text)


def fitted(text: str, room: float, size: float, bold: bool = False, keep_end: bool = False) -> str:
    """The text, or as much of it as fits beside an ellipsis."""
    if text_width(text, size, bold) <= room:
        return text
    room -= text_width("…", size, bold)
    count = 0
    for character in reversed(text) if keep_end else text:
        if (room := room - text_width(character, size, bold)) < 0:
            break
        count += 1
    return f"…{text[len(text) - count :]}" if keep_end else f"{text[:count]}…"


def png_output(svg: str) -> Output:
    """The SVG, which has a width, as PNG. An SVG output needs trust, and Inkscape for an export to PDF."""
    import resvg_py

    found = re.search(r' width="([\d.]+)"', svg)
    assert found
    # XML has no way to write control characters, which a name may hold.
    source = re.sub(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", svg)
    png = resvg_py.svg_to_bytes(
        source.replace("<svg ", '<svg color="#222" ', 1),
        background="#fff",
        zoom=SHARPNESS,
        font_files=[_font_path(False), _font_path(True)],
        sans_serif_family="DejaVu Sans",
    )
    return Output({"image/png": base64.b64encode(png).decode()}, {"image/png": {"width": round(float(found[1]))}})
