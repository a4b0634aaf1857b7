"""Actions, and all that an Action may be given or may return."""
