"""`python -m jido_actors` is the `jido` command."""

import sys

from jido_actors.cli import main

if __name__ == "__main__":
    sys.exit(main())
