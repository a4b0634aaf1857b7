"""One Action, from its target to its outcome as bytes. Workers and the host both use this."""
