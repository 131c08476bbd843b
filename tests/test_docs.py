import re
from pathlib import Path

import pytest

from support import pages
from support.processes import python

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
RUN = "import pathlib, sys, support.pages; support.pages.run(pathlib.Path(sys.argv[1]))"


@pytest.mark.parametrize(
    "page", [*filter(pages.blocks_of, PAGES)], ids=lambda page: str(page.relative_to(ROOT))
)
@pytest.mark.slow
def test_the_examples_run_without_a_warning(page):
    code = "".join(code for *_, code in pages.blocks_of(page))
    for framework in re.findall("torch|jax|optax|flax|accelerate|lightning|transformers", code):
        pytest.importorskip(framework)
    assert "Warning" not in python(RUN, page).stderr


def test_links_lead_somewhere():
    """`make docs` checks the anchors too, but only within the site."""
    links = [
        (page, x) for page in PAGES for x in re.findall(r"\]\(([\w/.-]+)[#)]", page.read_text())
    ]
    assert [link for page, link in links if not (page.parent / link).exists()] == []
