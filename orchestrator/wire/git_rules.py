"""What may be said about a repository. The client filters by these rules and the coordinator checks them."""

import re

from orchestrator.errors import UsageError
from orchestrator.store.digests import DIGEST
from orchestrator.store.tree import is_plain
from orchestrator.wire.history import Repository

OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
REF_FOLDERS = ("refs/heads/", "refs/tags/", "refs/remotes/", "refs/notes/", "refs/replace/")

_UNPRINTABLE = r"\x00-\x1f\x7f\ud800-\udfff"
_BAD_REF = re.compile(rf"[{_UNPRINTABLE} ~^:?*\[\\]|\.\.|@\{{|//|(^|/)\.|\.lock(/|$)|^/|[/.]$")
_INDEX_ENTRY = re.compile(rf"(100644|100755|120000|160000) ({OBJECT_ID.pattern}) [0-3]")
_SETTING = re.compile(
    r"core\.(autocrlf|eol|filemode|symlinks|ignorecase|abbrev|quotepath)|extensions\.objectformat"
    r"|diff\.ignoresubmodules|status\.showuntrackedfiles|log\.date|tag\.sort|submodule\.active"
    r"|remote\..+\.(url|fetch|promisor|partialclonefilter)|branch\..+\.(remote|merge)"
    r"|submodule\..+\.(url|active|branch|ignore|update)"
)
_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*://)(?:(?P<userinfo>[^/]*)@)?(?P<rest>[^?#]*)")


def is_ref_name(name: str) -> bool:
    """The rules of `git check-ref-format`, and names that a file can have."""
    return not _BAD_REF.search(name) and all(0 < len(part.encode()) <= 250 for part in name.split("/"))


def is_path(path: str) -> bool:
    return (
        is_plain(path) and ".git" not in path.lower().split("/") and not re.search(r"[\ud800-\udfff]", path)
    )


def is_plain_url(url: str) -> bool:
    """Neither an option, nor a `helper::address`, which names a program."""
    return bool(url) and not re.search(rf"^-|^[A-Za-z0-9+.-]*::|[{_UNPRINTABLE}]", url)


def without_credentials(url: str) -> str:
    found = _URL.match(url)
    if not found:
        return url
    # An ssh login such as `git@` is part of the address, not a secret.
    login = (found["userinfo"] or "").partition(":")[0] if "ssh" in found["scheme"] else ""
    return f"{found['scheme']}{login}{'@' if login else ''}{found['rest']}"


def harmless_setting(key: str, value: str) -> str | None:
    """`value` as it may travel, or None if the setting stays behind."""
    if not _SETTING.fullmatch(key) or re.search(f"[{_UNPRINTABLE}]", key + value):
        return None
    if without_credentials(name := key.partition(".")[2]) != name:
        return None  # `git fetch --filter URL` makes a remote that is named by its URL
    if key.endswith((".url", ".remote")):
        return without_credentials(value) if is_plain_url(value) else None
    if key.endswith(".update") and value not in ("checkout", "rebase", "merge", "none"):
        return None
    return value


def check(repository: Repository) -> None:
    """Refuse a description that could write outside its `.git`, run a program or corrupt git's files."""

    def require(holds: object, what: str, value: str) -> None:
        if not holds:
            raise UsageError(
                f"the uploaded git history is malformed: {value[:200]!r} is not {what}",
                "See protos/ for its form.",
            )

    require(DIGEST.fullmatch(repository.store), "a digest", repository.store)
    folders = filter(None, (repository.path, repository.prefix))
    for path in (*folders, *repository.staged, *repository.deleted, *repository.edited, *repository.index):
        require(is_path(path), "a plain relative path", path)
    branches = filter(None, [repository.branch])
    for name in (*branches, *repository.refs, *repository.aliases, *repository.aliases.values()):
        require(name.startswith("refs/") and is_ref_name(name), "the name of a ref", name)
    require(repository.head or repository.branch, "a commit or a branch", repository.head)
    for name in (*filter(None, [repository.head]), *repository.refs.values(), *repository.shallow):
        require(OBJECT_ID.fullmatch(name), "an object id", name)
    for entries in filter(None, repository.index.values()):
        require(all(map(_INDEX_ENTRY.fullmatch, entries.split(","))), "an index entry", entries)
    for key, value in repository.settings.items():
        require(harmless_setting(key, value) == value, "a harmless setting", key)
