"""Replace a page's diagram comments and `diagram` blocks with drawings."""

import re
from collections.abc import Sequence
from contextlib import chdir, redirect_stderr
from html import escape
from io import StringIO
from tempfile import TemporaryDirectory

from langgraph.pregel import Pregel

from docs.tooling.diagrams import draw_arrows, draw_graph
from docs.tooling.pages import FENCE, Block, blocks, execute, main_module

GRAPHS = re.compile(r"^<!-- diagram: (.+?) -->$", re.MULTILINE)


def with_figures(text: str) -> str:
    """`<!-- diagram: a, b -->` draws the graphs that the page's Python calls `a` and `b`."""
    names = [name for listed in GRAPHS.findall(text) for name in listed.split(", ")]
    graphs = _graphs(names, blocks(text))

    def from_graphs(comment: re.Match[str]) -> str:
        names = comment[1].split(", ")
        return _figures([(draw_graph(graphs[n]), n if len(names) > 1 else "") for n in names])

    def from_arrows(fence: re.Match[str]) -> str:
        if fence["language"] != "diagram":
            return fence[0]
        return _figures([(draw_arrows(fence["code"]), "")])

    return FENCE.sub(from_arrows, GRAPHS.sub(from_graphs, text))


def _graphs(names: Sequence[str], page: Sequence[Block]) -> dict[str, Pregel]:
    """Run the page only until it has made each graph: later blocks may need a server."""
    graphs = {}
    with TemporaryDirectory() as folder, chdir(folder), main_module() as namespace:
        programs = (block for block in page if block.is_program)
        for name in names:
            while name not in namespace:
                if (block := next(programs, None)) is None:
                    raise NameError(f"No block makes {name!r}, which a diagram names.")
                with redirect_stderr(StringIO()):  # an example may log an error on purpose
                    execute(block, namespace, "<block>")
            graphs[name] = namespace[name]
    return graphs


def _figures(drawings: Sequence[tuple[str, str]]) -> str:
    figures = (
        f"<figure>{svg}{caption and f'<figcaption>{escape(caption)}</figcaption>'}</figure>"
        for svg, caption in drawings
    )
    return f'<div class="diagrams">{"".join(figures)}</div>'
