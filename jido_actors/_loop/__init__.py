"""The reactor, threads to borrow, the threadless actor, and Ctrl-C."""
