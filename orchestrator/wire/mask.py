"""Masks one request's credentials wherever they turn up."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from urllib.parse import unquote

from orchestrator.credentials import MASKED, is_secret_setting, masked, spans_in
from orchestrator.wire.messages import BuildRequest

_SHORTEST = 6  # A shorter value is masked only beside its name: alone, it may be any word.


class Mask:
    """It masks what `masked` does, and the request's values under any other name."""

    def __init__(self, request: BuildRequest | None = None) -> None:
        values = sorted(set(_credentials_of(request)) if request else (), key=len, reverse=True)
        # Shells and Ninja put escapes before whatever is not a letter or a digit.
        spelled = (
            "".join(each if each.isalnum() else rf"[\\$]*{re.escape(each)}" for each in value[:2000])
            for value in values
            if len(value) >= _SHORTEST and not value.isspace()
        )
        self._known = re.compile("|".join(spelled) or "(?!)")
        self.has_credentials = any(values)
        self.word = lru_cache(maxsize=1 << 12)(self.__call__)  # A build's commands share most of theirs.

    def __call__(self, text: str) -> str:
        return masked(self._known.sub(MASKED, text)) if text else text

    def finds_credential(self, text: str) -> bool:
        """For text that a program will read, and so cannot be masked."""
        return self.has_credentials and self(text) != text

    def request(self, request: BuildRequest) -> BuildRequest:
        """As it may be kept."""

        def table(values: dict[str, str]) -> dict[str, str]:
            return {
                name: MASKED if is_secret_setting(name.partition(":")[0], value) else self(value)
                for name, value in values.items()
            }

        package, verify, test = request.package, request.verify, request.test
        return replace(
            request,
            defines=table(request.defines),
            environment=replace(request.environment, variables=table(request.environment.variables)),
            command=self(request.command),
            requires=tuple(map(self, request.requires)),
            toolchain=tuple(map(self, request.toolchain)),
            package=package and replace(package, command=self(package.command)),
            verify=verify
            and replace(
                verify, run=self(verify.run), gpu=self(verify.gpu), requires=tuple(map(self, verify.requires))
            ),
            test=test and replace(test, command=self(test.command), requires=tuple(map(self, test.requires))),
        )


def holder_of_credential(request: BuildRequest) -> str:
    """For people: the setting that has one. Empty if there is none."""
    if not (mask := Mask(request)).has_credentials:
        return ""
    given, kept = (each.environment.variables | each.defines for each in (request, mask.request(request)))
    return next((name for name in given if given[name] != kept[name]), "its config")


def _credentials_of(request: BuildRequest) -> Iterator[str]:
    texts = [request.command, *request.requires, request.package.command if request.package else ""]
    if verify := request.verify:
        texts += [verify.run, verify.gpu, *verify.requires]
    if test := request.test:
        texts += [test.command, *test.requires]
    for name, value in (*request.defines.items(), *request.environment.variables.items()):
        texts.append(value)
        if is_secret_setting(name.partition(":")[0], value):
            yield from (value, value.strip("\"'"), *value.splitlines())
            yield from re.split("[;\"'\\n]", value)  # as CMake and sh cut it
    for text in texts:
        for start, end in spans_in(text):
            secret = text[start:end].strip("\\\"'")
            password = secret.partition(":")[2]
            yield from (secret, password, unquote(password))
