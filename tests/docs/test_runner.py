"""The runner passes a page that is right, and fails each kind that is wrong."""

import pytest

from tests.docs.runner import run_page


def fenced(language, code, note=""):
    return f"{note}\n```{language}\n{code}\n```\n"


@pytest.fixture
def check(tmp_path, monkeypatch):
    return lambda *parts: run_page("".join(parts), tmp_path, monkeypatch)


def test_blocks_share_a_namespace_even_when_indented(check):
    check(
        "??? note\n\n    ```python\n    loaves = 12\n    ```\n",
        fenced("python", "print(loaves, 'loaves at', id(loaves))"),
        fenced("text", "12 loaves at ..."),
    )


def test_a_titled_block_is_a_file_that_commands_can_run(check):
    check(
        fenced('python title="greet.py"', "print('Hello,', input())"),
        fenced("sh", "python greet.py  # asks for a name", '<!-- stdin: ["Ada"] -->'),
        fenced("text", "Hello, Ada"),
    )


def test_a_hosted_model_answers_from_the_note(check):
    ask = "print(init_chat_model('openai:any').invoke('Hi').text)"
    check(
        fenced("python", "from langchain.chat_models import init_chat_model"),
        fenced("python", ask, '<!-- replies: ["Hello."] -->'),
        fenced("text", "Hello."),
    )


@pytest.mark.parametrize(
    ("parts", "complaint"),
    [
        ([fenced("python", "print(1)"), fenced("text", "2")], "The real output is"),
        ([fenced("python", "pass"), fenced("text", "2")], "The real output is"),
        ([fenced("python", "print(1)")], "does not show"),
        ([fenced("python", "assert False, 'it ran'")], "it ran"),
        ([fenced("python", "pass", "<!-- copy of: examples/patterns/form.py -->")], "differs"),
        ([fenced("text", "2")], "follows nothing that runs"),
        ([fenced("", "print(1)")], "Nothing tests"),
        ([fenced("sh", "bake bread")], "Nothing tests"),
        ([fenced("sh", "bake bread", "<!-- tested by: LICENSE -->")], "does not mention"),
        ([fenced("sh", "cd here && make bread")], "failed"),
        ([fenced("sh", "python -m examples.bread")], "failed"),
        ([fenced("sh", "pip install agentpatterns")], "not on PyPI"),
        ([fenced("sh", 'pip install ".[bread]"')], "no extra"),
    ],
)
def test_a_wrong_page_fails(check, parts, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check(*parts)
