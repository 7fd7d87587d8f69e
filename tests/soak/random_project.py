"""Random CMake projects, and random edits to them.

A project is a seed for each of its parts. Its files follow from the seeds, so an edit changes, adds or drops
one. `../outside` lies outside the checkout.

Every step is ordered after those that it needs, which makes a clean ninja build an oracle.
"""

from dataclasses import dataclass, field, replace
from random import Random

_DATA = [f"data{number}" for number in range(3)]
_GENERATORS = [f"gen{number}" for number in range(4)]
_HEADERS = [f"head{number}" for number in range(4)]
_LIBRARIES = ["lib0", "lib1"]
_SOURCES = [f"{library}/source{number}" for library in _LIBRARIES for number in range(3)]
_SHADOWS = [f"{folder}/{header}" for folder in ("early", "../outside") for header in _HEADERS]
_LOOKED_FOR = ["maybe", "listed/one", "listed/two", "../outside/maybe"]
_LOOKED_AT = ["sized", "../outside/data", "made/value.h", "flags"]
_OPTIONAL = [*_GENERATORS, *_HEADERS, *_LIBRARIES, *_SOURCES, *_SHADOWS, *_LOOKED_FOR]
_OPTIONAL += ["probed", "given", "broken", "wrapper"]
_PARTS = [*_OPTIONAL, *_DATA, *_LOOKED_AT, "default", "tool", "script"]

# Naming the compiler's identity saves most of each configure.
_PREAMBLE = """\
cmake_minimum_required(VERSION 3.20)
set(CMAKE_C_COMPILER_ID GNU)
set(CMAKE_C_COMPILER_VERSION 9)
set(CMAKE_C_COMPILER_ID_RUN TRUE)
set(CMAKE_C_COMPILER_FORCED TRUE)
set(CMAKE_C_STANDARD_COMPUTED_DEFAULT 11)
set(CMAKE_C_EXTENSIONS_COMPUTED_DEFAULT ON)
project(random C)
set(S ${CMAKE_SOURCE_DIR})
set(O ${CMAKE_BINARY_DIR}/out)
file(MAKE_DIRECTORY ${O})
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${O})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${O})
include_directories(early ${OUTSIDE} late ${O})
add_executable(app main.c)
"""
# Only the first line of each input counts, so some edits leave the output as it was. Under Orch, a flaky
# generator first spoils its output and dies.
_SCRIPT = """\
name=$1 look=$2 outside=$3 out=$4; shift 4
here=$(dirname "$0")
case $look in
  probe) more=$(for file in "$here/maybe" "$outside/maybe"; do test -e "$file"; echo $?; done) ;;
  size) more=$(stat -c %s "$here/sized") ;;
  list) more=$(ls "$here/listed") ;;
  outside) more=$(head -n1 "$outside/data") ;;
  make) make -s -f "$here/made/Makefile" "S=$here/made" "$name.made" && more=$(cat "$name.made") ;;
esac
if [ "$FLAKY$ORCH_ATTEMPT" = yes1 ]; then echo spoilt >> "$out"; touch "$out.stray"; exit 1; fi
echo "#define $name $( (head -qn1 "$@"; echo "$more") | cksum | cut -c1-{digits})" > "$out"
"""
# Applied twice, it gives another result. With no second argument, it reads a file that no command names.
_PATCH = 'sed -i "1s/$/+$(head -n1 "${2:-$(dirname "$0")/data1}")/" "$1"\n'
# It has no rule for the header. With the built-in rules, make would try to link the makefile itself.
_MAKEFILE = ".SUFFIXES:\n%.made: %.o\n\tcksum < $< > $@\n%.o: $(S)/made.c\n\tcc -c $(S)/made.c -o $@\n"
_WRAPPER = '#!/bin/sh\nexec "$@" -DWRAPPED=$(head -n1 "$(dirname "$0")/flags")\n'
_LOOKS = ["none", "probe", "size", "list", "outside", "make"]


@dataclass(frozen=True)
class Project:
    seeds: dict[str, int]
    comments: dict[str, int] = field(default_factory=dict)  # how many a file has gained, by path

    @classmethod
    def random(cls, random: Random) -> "Project":
        parts = [part for part in _PARTS if part not in _OPTIONAL or random.random() < 0.65]
        return cls({part: random.randrange(1000) for part in parts if part != "broken"})

    def edited(self, random: Random) -> "Project":
        seeds = {part: seed for part, seed in self.seeds.items() if part != "broken"}
        if random.random() < 0.2:
            path = random.choice(sorted(self.files()))
            return Project(seeds, {**self.comments, path: self.comments.get(path, 0) + 1})
        part = random.choice(_PARTS + _DATA + _LOOKED_AT + _LOOKED_FOR)
        if part in seeds and part in _OPTIONAL and random.random() < 0.5:
            del seeds[part]
        else:
            seeds[part] = random.randrange(1000)
        return replace(self, seeds=seeds)

    def defines(self) -> list[str]:
        return [f"SETTING={self.seeds['given']}"] if "given" in self.seeds else []

    def files(self) -> dict[str, str]:
        seeds = self.seeds
        files = {name: f"{seeds[name]}\n" for name in _DATA}
        files["generate.sh"] = _SCRIPT.format(digits=3 + seeds["script"] % 3)
        files |= {
            name: f"{seeds[name]}\n" for name in ("../outside/data", "flags", *self._present(_LOOKED_FOR))
        }
        files |= {"sized": "x" * (seeds["sized"] % 7) + "\n", "listed/always": "", "wrapper": _WRAPPER}
        files |= {"made/Makefile": _MAKEFILE, "made/made.c": 'int value =\n#include "value.h"\n;\n'}
        files["made/value.h"] = f"{seeds['made/value.h']}\n"
        files["patch.sh"] = _PATCH
        files["tool.c"] = f'int puts(const char *);\nint main(void) {{ puts("{seeds["tool"]}"); }}\n'
        files["main.c"] = "#error broken\n" * ("broken" in seeds) + "int main(void) { return SETTING; }\n"
        files["CMakeLists.txt"] = "".join(
            [
                _PREAMBLE,
                f'set(SETTING {seeds["default"]} CACHE STRING "")\n',
                "target_compile_definitions(app PRIVATE SETTING=${SETTING})\n",
                *(self._generator(name, files) for name in self._present(_GENERATORS)),
                *map(self._library, self._present(_LIBRARIES)),
            ]
        )
        for header in self._present(_HEADERS):
            files[f"late/{header}.h"] = self._header(header, header)
            for part in self._present([f"early/{header}", f"../outside/{header}"]):
                files[f"{part}.h"] = self._header(header, part)
        if "probed" in seeds:
            files["late/probed.h"] = ""
        files.update((f"{library}/base.c", f"int {library};\n") for library in _LIBRARIES)
        files.update((f"{source}.c", self._source(source)) for source in self._present(_SOURCES))
        return {
            path: text
            + ("/* more */\n" if path.endswith((".c", ".h")) else "# more\n") * self.comments.get(path, 0)
            for path, text in files.items()
        }

    def _present(self, parts: list[str]) -> list[str]:
        return [part for part in parts if part in self.seeds]

    def _chosen(self, part: str, parts: list[str]) -> list[str]:
        return [
            other for other in self._present(parts) if Random(f"{self.seeds[part]} {other}").random() < 0.45
        ]

    def _header(self, name: str, part: str) -> str:
        others = self._chosen(part, _HEADERS[_HEADERS.index(name) + 1 :])
        includes = "".join(f"#include <{other}.h>\n" for other in others)
        return f"#pragma once\n{includes}#define {name} ({'+'.join([str(self.seeds[part]), *others])})\n"

    def _source(self, part: str) -> str:
        used = self._chosen(part, _HEADERS + _GENERATORS)
        text = "".join(f'#include "{name}.h"\n' for name in used)
        text += f"int {part.replace('/', '_')}[] = {{{', '.join([str(self.seeds[part]), *used])}\n"
        text += "#ifdef WRAPPED\n, WRAPPED\n#endif\n"
        return text + '#if __has_include("probed.h")\n, 1\n#endif\n' * (self.seeds[part] % 2) + "};\n"

    def _kind(self, generator: str) -> str:
        kinds = ["declared", "stamp", "copy", "always", "overwrite", "tool", "configure", "flaky"]
        kinds += ["patch", "two steps", "append", "hidden read"]
        return Random(self.seeds[generator]).choice(kinds)

    def _output(self, generator: str) -> str:
        return (
            "${S}/late/" if self._kind(generator) in ("overwrite", "patch") else "${O}/"
        ) + f"{generator}.h"

    def _generator(self, name: str, files: dict[str, str]) -> str:
        kind, output = self._kind(name), self._output(name)
        earlier = [] if kind == "configure" else self._chosen(name, _GENERATORS[: _GENERATORS.index(name)])
        data = [f"${{S}}/{item}" for item in self._chosen(name, _DATA) or _DATA[:1]]
        script = (
            f"sh ${{S}}/generate.sh {name} {Random(f'look {self.seeds[name]}').choice(_LOOKS)} ${{OUTSIDE}}"
        )
        inputs = " ".join([*data, *map(self._output, earlier)])
        declared = (
            self._output(other)
            for other in earlier
            if self._kind(other) not in ("stamp", "always", "two steps")
        )
        needs = " ".join(["DEPENDS generate.sh", *data, *earlier, *declared])
        make = f"COMMAND {script} {output} {inputs}"
        match kind:
            case "configure":
                return f"execute_process({make})\nadd_custom_target({name})\n"
            case "always" | "overwrite":
                if kind == "overwrite":
                    files[f"late/{name}.h"] = "#error a placeholder\n"
                return f"add_custom_target({name} ALL {make} {needs})\n"
            case "patch":
                files[f"late/{name}.h"] = f"#define {name} {self.seeds['tool']}\n"
                return (
                    f"add_custom_target({name} ALL COMMAND sh ${{S}}/patch.sh {output} {data[0]} {needs})\n"
                )
            case "two steps":
                first = f"add_custom_command(OUTPUT {name}.first {make} COMMAND touch {name}.first {needs})\n"
                make = f"COMMAND sh ${{S}}/patch.sh {output} ${{S}}/data2 COMMAND touch {name}.second"
                second = f"add_custom_command(OUTPUT {name}.second {make} DEPENDS {name}.first)\n"
                return f"{first}{second}add_custom_target({name} ALL DEPENDS {name}.second)\n"
            case "append":
                make = f"COMMAND {script} {name}.tmp {inputs} COMMAND cat {name}.tmp >> {output}"
            case "hidden read":
                make += f" COMMAND sh ${{S}}/patch.sh {output}"
            case "stamp":
                output = f"${{O}}/{name}.stamp"
                make += f" COMMAND touch {output}"
            case "copy":
                make = f"COMMAND {script} {name}.tmp {inputs}"
                make += f" COMMAND cmake -E copy_if_different {name}.tmp {output}"
            case "flaky":
                make = make.replace("COMMAND", "COMMAND env FLAKY=yes")
            case "tool":
                make = f"COMMAND {name}_tool > {name}.txt {make} {name}.txt"
                needs += f" {name}_tool"
        tool = f"add_executable({name}_tool tool.c)\n" * (kind == "tool")
        command = f"add_custom_command(OUTPUT {output} {make} {needs})\n"
        return f"{tool}{command}add_custom_target({name} ALL DEPENDS {output})\n"

    def _library(self, name: str) -> str:
        random = Random(self.seeds[name])
        kind = random.choice(["STATIC", "SHARED", "OBJECT"])
        text = f"file(GLOB sources {random.choice(['', 'CONFIGURE_DEPENDS'])} {name}/*.c)\n"
        text += f"add_library({name} {kind} ${{sources}})\n"
        if "wrapper" in self.seeds and random.random() < 0.5:
            text += f"set_target_properties({name} PROPERTIES C_COMPILER_LAUNCHER ${{S}}/wrapper)\n"
        text += f"target_link_libraries(app -Wl,--whole-archive {name} -Wl,--no-whole-archive)\n"
        text += "".join(f"add_dependencies({name} {generator})\n" for generator in self._present(_GENERATORS))
        if kind == "SHARED":
            text += f"set_target_properties({name} PROPERTIES SOVERSION {random.randrange(3)})\n"
        if kind != "OBJECT" and random.random() < 0.5:
            copy = f"cp $<TARGET_FILE:{name}> ${{O}}/{name}.copy"
            text += f"add_custom_command(TARGET {name} POST_BUILD COMMAND {copy})\n"
        return text
