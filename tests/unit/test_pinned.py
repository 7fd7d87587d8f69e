import json
import shutil

from orchestrator.host import conda, pinned


def test_a_lock_brings_back_its_own_versions_after_the_cache_is_gone(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def install(spec):
        return conda.packages(pinned.install("toolchain", (spec,), tmp_path / "locks", lambda text: None))

    newest = install("tzdata")
    (lock,) = (tmp_path / "locks").iterdir()
    assert json.loads(lock.read_text())["packages"] == newest
    older = install("tzdata=2024a")
    lock.write_text(json.dumps({"format": 1, "packages": older}))
    shutil.rmtree(tmp_path / "cache/orch/pinned")
    assert install("tzdata") == older != newest
