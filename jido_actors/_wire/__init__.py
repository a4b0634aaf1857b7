"""How values, code and frames cross a process boundary."""
