import pytest

from tests.wire.codec_samples import register_samples
from tests.wire.worker import Worker


@pytest.fixture(autouse=True)
def _samples_registered(_own_registrations, request):
    if request.path.name.startswith("test_codec"):
        register_samples()


@pytest.fixture(scope="module")
def worker():
    with Worker() as worker:
        yield worker
