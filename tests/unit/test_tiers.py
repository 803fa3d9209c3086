"""The rules of the test folders."""

import re
import tempfile

import pytest

from ..support.checkout import ROOT


def test_a_unit_test_cannot_start_a_kernel(new_kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(pytest.fail.Exception, match="starts no kernel"):
        new_kernel()


def test_a_unit_test_cannot_use_the_shared_kernel(request):
    with pytest.raises(pytest.fail.Exception, match="starts no kernel"):
        request.getfixturevalue("nb")


def test_no_module_imports_a_test_module_or_a_conftest():
    pattern = re.compile(r"^\s*from (\.|tests)[\w.]*(\.| import .*)?\b(test_\w+|conftest)\b", re.MULTILINE)
    modules = list((ROOT / "tests").rglob("*.py"))
    assert modules and not [module.name for module in modules if pattern.search(module.read_text())]
