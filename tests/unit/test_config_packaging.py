import pytest

from orchestrator.wire.messages import Package, Verify
from tests.unit.test_config import config, refusal  # noqa: F401

SYSTEM = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'


@pytest.fixture
def load(config):  # noqa: F811
    return lambda text="", **more: config(f"[config.cpu-linux]\n{text}", **more)


def test_tables_merge_and_false_undoes_them(load):
    base = 'package = { from = "./build/py/", split_debug = "yes" }\nverify = "a"\n'
    base += '[config.b]\nextends = "cpu-linux"\n'
    merged = load(
        base + 'package.version = 1.10\nverify = { gpu = "b", external = "libx.*, liby.*" }', name="b"
    )
    assert merged.package == Package("wheel", "build/py", version="1.10", split_debug=True)
    assert merged.verify == Verify(run="a", gpu="b", external=("libx.*", "liby.*"), strict=True)
    undone = load(base + "package = false\nverify = false", name="b")
    assert (undone.package, undone.verify.skip) == (None, True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('package = "egg"', 'expected "wheel" or "archive"'),
        ('package.from = "python"', "orch.toml:2: from:"),
        ('package.from = "build/../.."', 'must not hold ".."'),
        ('package.form = "build"', "from"),
        ('package.name = "a/b"', "is not a name"),
        ('package = { kind = "archive", repair = true }', "are for wheels"),
        ("verify.require-gpu = true", "no check to require"),
        ('command = ["make", "all"]', "a shell command as one string"),
        ('command = "make\xa0all"', "U+00A0"),
        ("package = true", '"wheel" or "archive"'),
        ('package.platform = "manylinux2014"', "manylinux2014_x86_64"),
        ("verify.gpu = true", "a shell command"),
    ],
)
def test_a_bad_setting(load, text, words):
    assert words in refusal(load, text)


def test_the_backend_builds_unless_something_else_is_asked_for(load, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.ruff]\n")
    assert load().backend == ""
    (tmp_path / "pyproject.toml").write_text("\ufeff" + SYSTEM)
    chosen = load('package.repair = true\nrequires = "numpy"')
    assert (chosen.backend, chosen.requires) == ("hatchling.build", ("numpy", "hatchling", "build"))
    assert chosen.cmake == {"WITH_GPU": "OFF"}
    for text in ('targets = "a"', 'artifacts = "build/a"', 'command = "make"', 'package.from = "build"'):
        assert load(text).backend == ""
    named = load('command = "make"\npackage = "wheel"', targets=["all"])
    assert (named.backend, named.command, named.package) == ("", "", None)


@pytest.mark.parametrize(
    "text", ["[build-system", "[build-system]", "build-system = 1", SYSTEM.replace('["', '[1, "')]
)
def test_a_bad_pyproject(load, tmp_path, text):
    (tmp_path / "pyproject.toml").write_text(text)
    assert "pyproject.toml" in refusal(load)
