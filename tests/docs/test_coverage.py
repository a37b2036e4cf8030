"""No public name, example, result or plot is missing from the docs."""

import ast
import doctest
import pkgutil
import re
from importlib.util import find_spec

import pytest

import agentpatterns
import agentpatterns.authoring
import agentpatterns.testing
from docs.tooling.pages import ROOT
from docs.tooling.reference import ALIAS, ROW
from evals.__main__ import NEEDS
from tests.docs.runner import PAGES, read

MODULES = (agentpatterns, agentpatterns.checks, agentpatterns.testing)
PUBLIC = [f"{module.__name__}.{name}" for module in MODULES for name in module.__all__]
PUBLIC += [
    f"agentpatterns.authoring.{name}"
    for name in agentpatterns.authoring.__all__
    if name not in agentpatterns.__all__
]


def found(pattern, folder):
    pages = (read(name) for name in PAGES if name.startswith(f"docs/{folder}"))
    return sorted(match for page in pages for match in re.findall(pattern, page, re.MULTILINE))


def definitions(scope):
    """The functions, classes and variables of a module or a class, by name."""
    named = {}
    for node in scope.body:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                named[name] = node
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                named[name] = node
    return named


def test_the_reference_has_each_public_name_once():
    names = [name for name, _ in found(ROW.pattern, "reference") if "." not in name]
    assert names == sorted(path.rpartition(".")[2] for path in {*PUBLIC} - {"agentpatterns.checks"})


def test_the_reference_links_each_name_to_the_file_that_defines_it():
    for name, file in found(ROW.pattern, "reference"):
        scope = ast.parse((ROOT / file).read_text(encoding="utf-8"))
        for part in name.split("."):
            scope = definitions(scope).get(part)
            assert scope, f"{file} does not define {name}."


def test_the_aliases_that_signatures_link_to_exist():
    aliases = found(ALIAS.pattern, "reference")
    assert aliases
    assert all(pkgutil.resolve_name(alias) for alias in aliases)


def test_each_factory_has_a_page_that_the_table_of_choices_links_to():
    factories = [name for name in agentpatterns.__all__ if re.match("make_|with_|wrap_", name)]
    assert found(r"\A# .*\n\n\[`(\w+)`\]", "patterns") == sorted(factories)
    pages = {name.removeprefix("docs/") for name in PAGES if name.startswith("docs/patterns/")}
    assert set(found(r"\((patterns/\S+\.md)\)", "choosing.md")) == pages


def test_each_example_is_listed_and_each_listed_command_exists():
    page = read("docs/examples.md")
    for path in [*ROOT.glob("examples/[a-z]*"), *ROOT.glob("examples/patterns/[a-z]*")]:
        assert path.name in page
    modules = re.findall(r"^\| `((?:help_desk|retail_support)[\w.]*)", page, re.MULTILINE)
    assert modules
    for module in modules:
        assert find_spec(f"examples.{module}"), module


def test_each_evaluation_has_its_results_in_the_page():
    assert found(r"^<!-- results: (\w+)", "evaluations.md") == sorted(NEEDS)


def test_each_plot_is_shown():
    plots = [path for path in ROOT.glob("docs/assets/*") if path.suffix in (".png", ".svg")]
    assert {plot.name for plot in plots} <= set(found(r"assets/([\w.-]+)\)", ""))


@pytest.mark.parametrize("path", PUBLIC)
def test_an_example_imports_all_that_it_needs_but_our_own_names(path, tmp_path, monkeypatch):
    """Doctest alone would also lend it whatever its module has imported."""
    monkeypatch.chdir(tmp_path)
    ours = {name.rpartition(".")[2]: pkgutil.resolve_name(name) for name in PUBLIC}
    docstring = pkgutil.resolve_name(path).__doc__ or ""
    example = doctest.DocTestParser().get_doctest(docstring, ours, path, None, None)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed
