"""A run as data: its state, its position, its journal and its history. No user code runs here."""
