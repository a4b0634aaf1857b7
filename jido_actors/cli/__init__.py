"""The `jido` command. It needs the `cli` extra."""

import importlib.util
import sys

__all__ = ["main"]


def main() -> int:
    """Run the command in `sys.argv`, and return its exit code."""
    from jido_actors.cli._exits import Exit

    if not (importlib.util.find_spec("click") and importlib.util.find_spec("rich")):
        print("jido: the command needs click and rich: pip install 'jido-actors[cli]'", file=sys.stderr)
        return Exit.MISUSE
    try:
        from jido_actors.cli._main import dispatch

        return dispatch()
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:
        return Exit.PIPE_CLOSED
