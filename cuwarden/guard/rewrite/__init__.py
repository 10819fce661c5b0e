"""The rewriter. Nothing here is used to verify its output."""
