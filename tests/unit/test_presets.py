import json
import os
import re
import subprocess

import pytest

from orchestrator.config.load import load
from orchestrator.errors import UsageError

PROJECT = """cmake_minimum_required(VERSION 3.20)
project(p NONE)
option(WITH_GPU "CUDA" OFF)
file(WRITE "${CMAKE_BINARY_DIR}/env.txt" "$ENV{T_ONE}|$ENV{T_TWO}|$ENV{T_GONE}")
"""


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/CMakeLists.txt").write_text(PROJECT)
    return tmp_path / "project"


def write(path, *presets, **top):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"version": 6, "configurePresets": presets, **top}))


def test_resolution_agrees_with_cmake(checkout):
    (checkout / "tools.cmake").touch()
    write(
        checkout / "presets/base.json",
        {
            "name": "first",
            "hidden": True,
            "toolchainFile": "${sourceDir}/tools.cmake",
            "installDir": "out/../${presetName}",
            "environment": {"T_ONE": "$env{T_TWO}-$penv{T_TWO}", "T_TWO": "first", "T_GONE": "x"},
            "cacheVariables": {"T_ORDER": "first", "T_DROPPED": "x", "T_NULL": None, "T_DIR": "${fileDir}"},
        },
        {
            "name": "second",
            "hidden": True,
            "cacheVariables": {"T_ORDER": "second", "T_NULL": "x", "T_SECOND": True},
        },
    )
    write(checkout / "CMakePresets.json", include=["presets/base.json"])
    write(
        checkout / "CMakeUserPresets.json",
        {
            "name": "mine",
            "inherits": ["first", "second"],
            "generator": "Ninja",
            "binaryDir": "${sourceDir}/../build",
            "environment": {"T_TWO": "mine", "T_GONE": None},
            "cacheVariables": {
                "CMAKE_BUILD_TYPE": "Debug",
                "CMAKE_INSTALL_PREFIX": "/loses",
                "T_DROPPED": None,
                "T_TYPED": {"type": "PATH", "value": "${sourceParentDir}/${sourceDirName}"},
                "T_FLAG": {"type": "STRING", "value": False},
                "T_BARE": {"value": True},
                "T_MACROS": "${hostSystemName}${pathListSep}${dollar}{x}$ORIGIN $other{x} ${generator}",
                "T_ENV": "$env{T_ONE},$env{T_SHELL},$env{T_GONE}",
            },
        },
    )
    environ = {**os.environ, "T_TWO": "shell", "T_SHELL": "${sourceDir}"}
    subprocess.run(["cmake", "--preset", "mine"], cwd=checkout, env=environ, check=True, capture_output=True)
    cache = (checkout.parent / "build/CMakeCache.txt").read_text()
    names = r"T_\w+|CMAKE_(?:BUILD_TYPE|INSTALL_PREFIX|TOOLCHAIN_FILE)"
    real = dict(re.findall(rf"^((?:{names}):\w+)=(.*)$", cache, re.MULTILINE))

    mine = load(checkout, "mine", environ=environ)
    assert {key if ":" in key else f"{key}:UNINITIALIZED": v for key, v in mine.cmake.items()} == real
    assert mine.env == {"T_ONE": "mine-shell", "T_TWO": "mine"}
    assert (checkout.parent / "build/env.txt").read_text() == "mine-shell|mine|"


def test_conditions_agree_with_cmake(checkout):
    linux = {"type": "equals", "lhs": "${hostSystemName}", "rhs": "Linux"}
    conditions = [
        linux,
        {**linux, "type": "notEquals"},
        {"type": "const", "value": False},
        {"type": "not", "condition": linux},
        {"type": "anyOf", "conditions": [False, linux]},
        {"type": "allOf", "conditions": [False, linux]},
        {"type": "inList", "string": "${presetName}", "list": ["a", "c6"]},
        {"type": "notInList", "string": "a", "list": ["a"]},
        {"type": "matches", "string": "${hostSystemName}", "regex": "inu"},
        {"type": "notMatches", "string": "${hostSystemName}", "regex": "^L"},
    ]
    presets = [{"name": f"c{n}", "condition": condition} for n, condition in enumerate(conditions)] + [
        {"name": "off", "condition": False},
        {"name": "heir", "inherits": "off"},
        {"name": "null", "inherits": "off", "condition": None},
        {"name": "plain-null", "condition": None},
        {"name": "null-then-off", "inherits": ["plain-null", "off"]},
        {"name": "hidden", "hidden": True},
        {"name": "heir-of-hidden", "inherits": "hidden"},
        {"name": "vendor", "cacheVariables": {"A": "$vendor{x}"}},
    ]
    write(checkout / "CMakePresets.json", *presets)
    listed = subprocess.check_output(["cmake", "--list-presets"], cwd=checkout, text=True)

    def loads(name):
        try:
            return bool(load(checkout, name, environ={}))
        except UsageError:
            return False

    assert [p["name"] for p in presets if loads(p["name"])] == re.findall(r'"(.*)"', listed)


def test_a_table_can_extend_a_preset(checkout):
    preset = {"name": "dev", "cacheVariables": {"WITH_GPU": False, "A": "1"}, "environment": {"E": "1"}}
    write(checkout / "CMakePresets.json", preset, cmakeMinimumRequired={"major": 3, "minor": 100})
    (checkout / "orch.toml").write_text('[config.gpu-linux]\nextends = "dev"\ncmake.A = 2')
    gpu = load(checkout, "gpu-linux", environ={})
    assert gpu.cmake == {"CMAKE_BUILD_TYPE": "Release", "WITH_GPU": "ON", "A": "2"}
    assert (gpu.env, gpu.cmake_minimum) == ({"E": "1"}, "3.100")
    assert load(checkout, "cpu-linux", environ={}).cmake_minimum == "3.20"


def test_a_preset_with_a_built_ins_name_builds_on_it(checkout):
    write(checkout / "CMakePresets.json", {"name": "gpu-linux", "cacheVariables": {"A": "1"}})
    gpu = load(checkout, "gpu-linux", environ={})
    assert (gpu.cmake, gpu.cuda) == ({"CMAKE_BUILD_TYPE": "Release", "WITH_GPU": "ON", "A": "1"}, True)


def only(**fields):
    return json.dumps({"version": 6, "configurePresets": [{"name": "dev", **fields}]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{\n"version": 6,,}', "CMakePresets.json:2: not valid JSON"),
        ("[]", "numeric"),
        ("[" * 1000, "deeper than 32"),
        ('{"version": 6, "include": ["CMakePresets.json"]}', "includes itself"),
        ('{"version": 6, "include": ["gone.json"]}', "gone.json is missing"),
        ('{"version": 6, "configurePresets": [{"name": "dev"}, {"name": "dev"}]}', "defined twice"),
        (only(inherits="dev"), "inherits from itself"),
        (only(inherits="deb"), "unknown preset 'deb'"),
        (only(hidden=True), "is hidden"),
        (only(condition={"type": "maybe"}), "not a condition"),
        (only(cacheVariables={"A": 1}), "cacheVariables.A cannot be 1"),
        (only(cacheVariables={"A": "${nope}"}), "cannot expand '${nope}'"),
        (only(environment={"A": "$env{A}"}), "refers to itself"),
        (only(environment={"V0": "x"} | {f"V{n + 1}": f"$env{{V{n}}}" * 2 for n in range(50)}), "16 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_broken_presets_stop_only_the_config_that_uses_them(checkout, text, expected):
    (checkout / "CMakePresets.json").write_text(text)
    with pytest.raises(UsageError, match=re.escape(expected)):
        load(checkout, "dev", environ={})
    assert load(checkout, "cpu-linux", environ={}).cmake["WITH_GPU"] == "OFF"
