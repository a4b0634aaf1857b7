import pytest

from tests.wire.codec_samples import register_samples


@pytest.fixture(autouse=True)
def _samples_registered(_own_registrations, request):
    if request.path.name.startswith("test_codec"):
        register_samples()
