"""What the manual names, the product has."""

import re

import pytest

from docs.generate import generated_files
from intentmesh_core.model.envelope import Envelope
from tests.docs.error_codes import error_codes
from tests.docs.reader import PAGES, ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_every_make_target_and_benchmark_exists(page):
    text, rules = page.read_text(), (ROOT / "Makefile").read_text() + (ROOT / "aws.mk").read_text()
    for targets in re.findall(r"(?:^|`)make ([a-z -]+?)(?=`|$| +[A-Z#])", text, re.MULTILINE):
        assert all(f"\n{target}:" in rules for target in targets.split()), targets
    for name in re.findall(r"\bbenchmarks[./]([a-z_]+)", text):
        assert any((ROOT / "benchmarks" / each).exists() for each in (name, f"{name}.py"))


def test_the_api_page_names_every_field_of_the_envelope():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in Envelope.model_fields if f"`{name}`" not in page] == []


def test_the_generated_files_are_current():
    stale = [name for name, text in generated_files().items() if (ROOT / name).read_text() != text]
    assert not stale, "Run `make docs`."


def test_troubleshooting_explains_each_error_code_once_and_no_other():
    page = (ROOT / "docs/troubleshooting.md").read_text()
    cells = re.findall(r"^\| ((?:`\w+`(?:, )?)+) \|", page, re.MULTILINE)
    explained = re.findall(r"\w+", " ".join(cells))
    assert set(explained) == error_codes()
    assert len(explained) == len(set(explained))
