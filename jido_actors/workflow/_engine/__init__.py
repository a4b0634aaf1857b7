"""The engine: it moves a run through a compiled graph, and decides what to call and what to store."""
