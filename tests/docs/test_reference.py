"""No public name is missing from the docs."""

import pkgutil
import re

import agentpatterns
import agentpatterns.testing
from tests.docs.runner import PAGES, read


def found(pattern, folder):
    pages = (read(name) for name in PAGES if name.startswith(f"docs/{folder}"))
    return sorted(match for page in pages for match in re.findall(pattern, page, re.MULTILINE))


def test_the_reference_has_each_public_name_once():
    modules = (agentpatterns, agentpatterns.checks, agentpatterns.testing)
    public = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    assert found(r"^::: (\S+)", "reference") == sorted(public - {"agentpatterns.checks"})


def test_the_aliases_that_signatures_link_to_exist():
    aliases = found(r"\{#(agentpatterns\.\S+)\}", "reference")
    assert aliases
    assert all(pkgutil.resolve_name(alias) for alias in aliases)


def test_each_factory_has_a_page_that_the_table_of_choices_links_to():
    factories = [name for name in agentpatterns.__all__ if re.match("make_|with_|wrap_", name)]
    assert found(r"\A# .*\n\n\[`(\w+)`\]", "patterns") == sorted(factories)
    pages = {name.removeprefix("docs/") for name in PAGES if name.startswith("docs/patterns/")}
    assert set(found(r"\((patterns/\S+\.md)\)", "choosing.md")) == pages
