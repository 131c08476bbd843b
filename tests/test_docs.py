import re
from pathlib import Path

import pytest

from support.processes import python

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_the_examples_run_without_a_warning(code):
    for framework in re.findall("torch|jax|optax|flax|accelerate|lightning", code):
        pytest.importorskip(framework)
    assert "Warning" not in python(code).stderr


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\(([\w/.]+)\)", page.read_text())
    ]
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_the_operator_reference_is_up_to_date():
    script = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    generated = python(script, ROOT / "tools/reference.py").stdout
    assert generated == (ROOT / "docs/reference.md").read_text()
