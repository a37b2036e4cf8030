"""The hooks that MkDocs calls."""
