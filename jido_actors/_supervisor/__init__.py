"""The host side of workers."""
