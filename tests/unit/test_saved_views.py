"""A view's plain HTML against the sanitiser of Jupyter's export, and its picture."""

import base64
import html
import io
import re

from hypothesis import given, settings, strategies as st
from nbconvert.filters import clean_html
from PIL import Image

from tfnb._views.markup import more_rows, more_text, svg, svg_text
from tfnb._views.pictures import fitted, png_output, text_width
from tfnb._views.saved import saved_view


def words(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


@given(st.text(st.characters(exclude_categories=["Cc", "Cs", "Cn"])) | st.sampled_from(["</script><!--", "<svg>"]))
def test_the_sanitiser_turns_no_tag_into_text_and_users_text_stays_text(text):
    safe = html.escape(text)
    table = f'<table><thead><tr><th colspan="2" title="{safe}">{safe}</th></tr></thead>'
    table += f"<tbody>{more_rows('2 more', 2, ['<tr><td>hidden</td></tr>'])}</tbody></table>"
    rich = f"<details><summary>a</summary><input>{svg(9, 9, svg_text(0, 0, text), text)}{table}</details>"
    view, script = saved_view(rich + more_text("b", "hidden"), text, data=text)
    assert words(clean_html(view.data["text/html"])) == f"a{text}2 moreb"
    assert not re.search("</script|<!--", script.data["application/javascript"])


@settings(max_examples=30)
@given(st.text(max_size=30))
def test_any_name_can_be_drawn(text):
    output = png_output(svg(200, 20, svg_text(0, 15, f"name {text}"), text))
    image = Image.open(io.BytesIO(base64.b64decode(output.data["image/png"])))
    assert image.size == (400, 40) and image.convert("L").getextrema()[0] < 100


@given(st.text(), st.integers(20, 300), st.booleans())
def test_fitted_text_fits(text, room, keep_end):
    short = fitted(text, room, 12, keep_end=keep_end)
    assert text_width(short, 12) <= room + 1e-6
    assert short == text or (text.endswith(short[1:]) if keep_end else text.startswith(short[:-1]))
