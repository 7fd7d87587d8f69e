"""Fetching a project from its git URL, for a build with no upload."""

import os
import re
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.store.git import GitError, git
from orchestrator.wire.git_rules import is_plain_url, is_ref_name, without_credentials

_BRANCHES = "refs/remotes/origin/"


def clone(url: str, ref: str, folder: Path) -> None:
    """Make `folder` a clean working tree of a branch, tag or commit, with tags and submodules.

    An empty `ref` is the remote's HEAD. What an earlier call fetched into `folder` is used again.
    """
    if not is_plain_url(url):
        raise UsageError(
            f"{_redacted(url)!r} is not a git URL that orch fetches",
            "Give an https://, ssh://, git:// or file:// URL, or a path on the coordinator.",
        )
    if ref and (ref.startswith(("-", "+")) or not is_ref_name(ref)):
        raise UsageError(f"{ref!r} is not a git ref", "Give --ref a branch, a tag or a commit id.")
    try:
        _Clone(url, folder.absolute()).update(ref)
    except GitError as error:
        raise UsageError(
            f"cannot fetch {ref or 'HEAD'!r} from {_redacted(url)}: {_redacted(error.reason)}",
            "Check the URL and the ref, and that the coordinator can read the repository without a prompt.",
        ) from None


def _redacted(text: str) -> str:
    return re.sub(r"(?<=://)[^/\n]*@", "", text)


class _Clone:
    def __init__(self, url: str, folder: Path) -> None:
        is_path = ":" not in url.partition("/")[0]
        self._url = os.path.abspath(url) if is_path else without_credentials(url)
        self._folder = folder
        settings = {
            "protocol.ext.allow": "never",
            "gc.autoDetach": "false",
            "http.lowSpeedLimit": "1",
            "http.lowSpeedTime": "120",
        }
        # Only a local project may have local submodules: a remote one could read the coordinator's files.
        if is_path or url.startswith("file://"):
            settings["protocol.file.allow"] = "always"
        # Credentials stay in the environment, out of .git/config. Submodules on the same host get them too.
        if host := re.match(r"[^/]*://[^/]*@[^/]*/", url):
            settings[f"url.{host[0]}.insteadOf"] = without_credentials(host[0])
        inherited = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        self._env = {"GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never"}
        self._env["GIT_CONFIG_COUNT"] = str(inherited + len(settings))
        for number, (key, value) in enumerate(settings.items(), inherited):
            self._env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}

    def update(self, ref: str) -> None:
        self._fetch()
        branch, commit = self._resolve(self._remote_head() if ref in ("", "HEAD") else ref)
        self._git("checkout", "-q", "--force", *(("-B", branch) if branch else ("--detach",)), commit, "--")
        self._git("clean", "-qffdx")
        if (self._folder / ".gitmodules").exists():
            self._git("submodule", "-q", "sync", "--recursive")
            self._git("submodule", "-q", "update", "--init", "--recursive", "--force", "--jobs=4")
            self._git("submodule", "-q", "foreach", "--recursive", "git clean -qffdx")

    def _fetch(self) -> None:
        if not (self._folder / ".git").exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            options = ("--no-checkout", "--no-local", "--origin=origin", "--template=")
            self._git("clone", "-q", *options, "--", self._url, ".")
            return
        # Naming .git makes a damaged one an error, where git would go on to a repository further up.
        self._git("--git-dir=.git", "config", "remote.origin.url", self._url)
        refspecs = (f"+refs/heads/*:{_BRANCHES}*", "+refs/tags/*:refs/tags/*")
        self._git("fetch", "-q", "--prune", "--no-recurse-submodules", "origin", *refspecs)

    def _remote_head(self) -> str:
        listed = self._git("ls-remote", "--symref", "origin", "HEAD")
        if found := re.search(r"^(?:ref: )?(\S+)\tHEAD$", listed, re.MULTILINE):
            return found[1]
        raise GitError(self._folder, "the repository has no default branch")

    def _resolve(self, ref: str) -> tuple[str, str]:
        """The branch that `ref` names, if any, and its commit."""
        branch = ref.removeprefix("refs/heads/")
        if commit := self._commit(_BRANCHES + branch):
            return branch, commit
        if commit := self._commit("refs/tags/" + ref.removeprefix("refs/tags/")):
            return "", commit
        if re.fullmatch(r"[0-9a-fA-F]{4,64}", ref) and (commit := self._commit(ref)):
            return "", commit
        # A pull request's ref, or a commit that no branch reaches.
        self._git("fetch", "-q", "--no-recurse-submodules", "origin", ref)
        if commit := self._commit("FETCH_HEAD"):
            return "", commit
        raise GitError(self._folder, "it is not a commit")

    def _commit(self, name: str) -> str:
        return self._git("rev-parse", "-q", "--verify", f"{name}^{{commit}}", ok=(0, 1)).strip()

    def _git(self, *arguments: str, ok: tuple[int, ...] = (0,)) -> str:
        return git(self._folder, *arguments, env=self._env, ok=ok, online=True)
