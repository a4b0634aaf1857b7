"""`python -m tests.ray [PYTEST ARGUMENT ...]` runs chosen tests on a cluster in a namespace."""

import sys

from tests.ray.namespace import obstacle, pytest_inside

if reason := obstacle():
    sys.exit(reason)
with pytest_inside(*sys.argv[1:]) as process:
    sys.exit(process.wait())
