import pytest

from sweep.plan import make_plan
from tests.test_plan import settings


@pytest.fixture
def read(tmp_path):
    """Saves a file, and plans it: {(op, types, layout, batch, m, n, k, bias): calls}, and the notes."""

    def plan(content, *overrides, name="cases"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        chosen = settings(f"shapes_from='{path}'", *overrides)
        found = {(p.op, ":".join(p[1:4]), *p[4:10]): use.calls for p, use in make_plan(chosen).items()}
        return found, "\n".join(chosen.notes())

    return plan
