"""The children's side of a sandbox. Only a template that has one loads it."""
