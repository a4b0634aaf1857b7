"""An actor runtime for code that may hang, crash or misbehave."""
