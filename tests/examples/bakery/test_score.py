import pytest

from examples.bakery.score import labelled

CLEAN = 'routes,message,after\norders,"Late, is it?",\n,And mine?,Any jobs?\n'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        f"Routing set,,\n\n{CLEAN},,\n\n",
        'Routes, Message , After\n orders , "Late, is it?"\n, And mine?, Any jobs?,\n',
        "message;after;routes\nLate, is it?;;orders\nAnd mine?;Any jobs?;\n",
        'Here it is:\n```csv\nmessage,routes,after\n"Late, is it?",orders\n'
        "And mine?,,Any jobs?\n```\nEnjoy!\n",
        "| message | routes | after |\n|---|:--|---|\n| Late, is it? | orders | |\n"
        "| And mine? | | Any jobs? |\n",
    ],
    ids=["clean", "windows", "title and empty rows", "typed", "semicolons", "fence", "Markdown"],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "mine.csv").write_bytes(text.encode())
    assert labelled(path) == [(["Late, is it?"], "orders"), (["Any jobs?", "And mine?"], "")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"routes,message\norders,Late, is it?\n", "is it.*quotes"),
        (b"routes,message\norders,\n", "needs a message"),
        (b"message,routes\nLate?,orders\nExported on Monday\n", "Monday.*a cell for its routes"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_for_sure_is_refused(tmp_path, content, cause):
    (path := tmp_path / "mine.csv").write_bytes(content)
    with pytest.raises(SystemExit, match=cause):
        labelled(path)
