"""The variables that tell a program how to reach the internet."""

import os
import re

_SETTING = re.compile(
    r"(?i:(https?|ftp|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(CURL|REQUESTS)_CA_BUNDLE|GIT_SSL_CAINFO"
)


def settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _SETTING.fullmatch(name)}
