"""Control-flow integrity: site outcomes, the rewriter and its verifier."""
