"""Control-flow graphs and dataflow, written once for both instruction sets."""
