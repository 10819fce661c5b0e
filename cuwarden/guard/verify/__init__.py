"""Shows from the disassembly alone what checks a site has. It shares no code with the rewriter."""
