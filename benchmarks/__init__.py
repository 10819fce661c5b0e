"""Times cuwarden beside its peers. See docs/performance.md."""
