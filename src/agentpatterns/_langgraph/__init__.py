"""Everything that the library relies on and LangGraph or LangChain does not promise.

Each item has a test in tests/langgraph_canaries that says what broke when an upgrade changes it.
"""
