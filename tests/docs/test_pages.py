import pytest

from tests.docs.runner import PAGES, needs_servers, parse_page, read, run_page


@pytest.mark.parametrize("name", PAGES)
def test_page(name, tmp_path, monkeypatch):
    text = read(name)
    if needs_servers(text):
        parse_page(text)  # tests/integration/test_docs.py runs it
    else:
        run_page(text, tmp_path, monkeypatch)
