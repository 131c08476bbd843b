"""Every public name is kept for good. After adding one, run `python tests/test_public_api.py`."""

from pathlib import Path

from support.public_api import listing

PINNED = Path(__file__).with_name("public_api.txt")


def test_the_public_names_and_signatures_are_the_pinned_ones():
    assert listing() == PINNED.read_text(encoding="utf-8")


if __name__ == "__main__":
    PINNED.write_text(listing(), encoding="utf-8")
