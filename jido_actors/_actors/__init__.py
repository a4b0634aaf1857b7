"""The threadless actor, the reactor, and the threads that are borrowed for work that may block."""
