"""The Docker build runs this step, so CI has to notice when it breaks."""

import pytest

from fm_core import precompile


@pytest.mark.slow
def test_precompiling_trains_and_serves_every_kind_of_model():
    precompile.main()
