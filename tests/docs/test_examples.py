"""The manual's examples run."""

import re

import pytest

from ..support.checkout import PAGES


def examples(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_examples_run_in_order_in_a_fresh_kernel(page, new_kernel):
    kernel = new_kernel()
    for example in examples(page):
        kernel.run(example)
