"""A run as a tree of spans, from LangChain's own tracer. No tracing service is needed."""

from collections.abc import Iterator

from langchain_core.tracers import Run


def span_tree(run: Run, depth: int = 0) -> Iterator[str]:
    """A line for the run and for each node, model call and tool call below it."""
    is_node = any(tag.startswith("graph:step:") for tag in run.tags or ())
    if depth == 0 or is_node or run.run_type != "chain":
        label = run.name if run.run_type == "chain" else f"{run.name} ({run.run_type})"
        milliseconds = (run.end_time - run.start_time).total_seconds() * 1000
        yield f"{'  ' * depth + label:<56}{milliseconds:>8.1f} ms"
        depth += 1
    for child in sorted(run.child_runs, key=lambda child: child.start_time):
        yield from span_tree(child, depth)
