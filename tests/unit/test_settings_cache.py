import subprocess
import sys

from orchestrator.client import settings_cache
from orchestrator.config.load import parse_settings

TEXT = '[config.cpu-linux]\ntargets = ["one"]\n'


def test_a_known_text_is_read_without_its_checker(tmp_path):
    file = tmp_path / "checkout/settings"
    settings_cache.parse(file, TEXT)
    script = (
        "import pathlib, sys; from orchestrator.client.settings_cache import parse; "
        "print(parse(pathlib.Path(sys.argv[1]), sys.argv[2]), 'pydantic' in sys.modules)"
    )
    shown = subprocess.check_output([sys.executable, "-c", script, file, TEXT], text=True)
    assert shown == f"{parse_settings(TEXT)} False\n"


def test_another_text_or_a_damaged_file_is_parsed_afresh(tmp_path):
    file, other = tmp_path / "checkout/settings", TEXT.replace("one", "two")
    settings_cache.parse(file, TEXT)
    assert settings_cache.parse(file, other) == parse_settings(other)
    file.write_bytes(file.read_bytes().replace(b"two", b"ten"))
    assert settings_cache.parse(file, other) == parse_settings(other)
