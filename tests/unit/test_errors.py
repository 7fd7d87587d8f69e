"""An error keeps its reason and exit status when its words change."""

import pytest

from orchestrator.errors import DiskFullError, UsageError
from orchestrator.store.blobs import BadBlobError


@pytest.mark.parametrize("error", [DiskFullError(), BadBlobError("0" * 64), UsageError("cause", "remedy")])
def test_a_reworded_error_keeps_its_kind(error):
    kind, cause = type(error), error.cause
    reworded = error.reworded(cause, "Try this.")
    assert (type(reworded), reworded.cause, reworded.remedy) == (kind, cause, "Try this.")
    assert str(reworded) == f"{cause}\nTry this."
