import http.server
import os
import shutil
import subprocess
import threading
from dataclasses import replace
from functools import partial

import pytest

from orchestrator.checkout import history
from orchestrator.checkout.history import describe, tips, write_pack
from orchestrator.checkout.snapshot import snapshot
from orchestrator.coordinator import repositories
from orchestrator.coordinator.clone import clone
from orchestrator.coordinator.repositories import ObjectStores
from orchestrator.errors import ClusterError, UsageError
from orchestrator.store.tree import Kind, Tree
from orchestrator.wire.pack import PackHeader

QUESTIONS = [
    "diff-index --name-status HEAD",  # first, since later ones refresh the index
    "rev-parse HEAD",
    "rev-parse --short HEAD",
    "rev-parse --abbrev-ref HEAD",
    "rev-parse --is-shallow-repository",
    "describe --tags --dirty --always",
    "log --format=%H%d%s",
    "status --short --branch",
    "submodule status --recursive",
]


@pytest.fixture(autouse=True)
def no_user_config(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


def run(folder, *arguments):
    options = ["-c", "user.name=T", "-c", "user.email=t@example.org", "-c", "protocol.file.allow=always"]
    return subprocess.run(["git", "-C", folder, *options, *arguments], capture_output=True, text=True)


def git(folder, *arguments):
    done = run(folder, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", ".")
    git(folder, "commit", "-m", f"change {' '.join(files)}")
    return git(folder, "rev-parse", "HEAD")


def create(folder, *options):
    folder.mkdir()
    git(folder, "init", "-b", "main", *options)
    commit(folder, {"a.c": f"{folder.name}\n", "docs/d.md": "one\n", "sub/s.c": "one\n"})
    git(folder, "tag", "-a", "-m", "first", "v1")
    commit(folder, {"sub/s.c": "two\n"})
    commit(folder, {"a.c": "three\n"})
    return folder


def add_submodules(folder, place="third"):
    inner, outer = create(folder.parent / "inner"), create(folder.parent / "outer")
    git(outer, "submodule", "add", inner, "inner")
    commit(outer, {})
    git(folder, "submodule", "add", "../outer", f"{place}/outer")
    git(folder, "submodule", "add", inner, f"{place}/unused")
    commit(folder, {})
    git(folder, "submodule", "update", "--init", "--recursive")
    git(folder, "submodule", "deinit", f"{place}/unused")


def answers(folder, questions=QUESTIONS):
    return {q: (done.returncode, done.stdout) for q in questions for done in [run(folder, *q.split())]}


def stamps(folder):
    """A store's own time says when it was last asked for."""
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*") if path.parent.name != "stores"}


class Transfer:
    """The client's half and the coordinator's, with a plain copy in place of the upload."""

    def __init__(self, folder):
        self.folder, self.src, self.pack = folder, folder / "src", folder / "pack"
        self.stores = ObjectStores(folder / "stores")

    def send(self, root, exclude=()):
        before = stamps(root)
        taken = snapshot(root, include=(), exclude=exclude, skip=(), cache=self.folder / "digests")
        self.repositories = describe(root, taken.repositories, self.folder / "cache")
        self.objects_sent = 0
        for repository in self.repositories:
            if write_pack(root, repository, partial(self.stores.known, repository.store), self.pack):
                self.objects_sent += int.from_bytes(self.pack.read_bytes().partition(b"\n")[2][8:12])
                self.stores.receive(repository.store, self.pack)
        assert stamps(root) == before
        self.src.mkdir(exist_ok=True)
        for path, entry in sorted(Tree.decode(taken.encoded).entries.items()):
            if entry.kind is Kind.FOLDER:
                (self.src / path).mkdir(exist_ok=True)
            elif entry.kind is Kind.SYMLINK:
                (self.src / path).symlink_to(entry.content)
            else:
                shutil.copy(root / path, self.src / path)
        self.check_out(self.repositories)
        return self.src

    def check_out(self, described):
        self.stores.check_out(described, self.src, str(self.folder / "stores"))

    def agrees_with(self, root, exclude=()):
        src = self.send(root, exclude)
        run(root, "update-index", "-q", "--refresh")
        assert answers(src) == answers(root)
        return src


@pytest.fixture
def transfer(tmp_path):
    return Transfer(tmp_path / "the $coordinator: é")


@pytest.fixture
def project(tmp_path):
    return create(tmp_path / "my $project #é")


def test_a_clone_answers_as_the_checkout_does(transfer, project, tmp_path):
    git(tmp_path, "clone", project, "clone")
    git(tmp_path / "clone", "config", "core.abbrev", "11")
    commit(tmp_path / "clone", {"ahead.c": ""})
    git(transfer.agrees_with(tmp_path / "clone"), "fsck")


def test_staged_and_unstaged_changes_keep_their_status(transfer, project):
    for name in ("a.c", "new file.c", "intended.c", "untracked.c"):
        (project / name).write_text("staged\n")
    git(project, "add", "a.c", "new file.c")
    git(project, "add", "-N", "intended.c")
    git(project, "mv", "sub/s.c", "moved.c")
    (project / "a.c").write_text("edited again\n")
    (project / "docs/d.md").unlink()
    assert git(transfer.agrees_with(project), "diff") == git(project, "diff")


def test_a_conflict_keeps_its_status(transfer, project):
    git(project, "checkout", "-b", "side", "v1")
    commit(project, {"a.c": "side\n"})
    run(project, "merge", "main")
    assert "UU a.c" in git(transfer.agrees_with(project), "status", "--short")


@pytest.mark.parametrize(
    "kind", ["detached", "worktree", "shallow", "blobless", "treeless", "sparse", "sha256"]
)
def test_every_kind_of_checkout_answers_the_same(transfer, project, tmp_path, kind):
    root = tmp_path / "checkout"
    git(project, "config", "uploadpack.allowFilter", "true")
    if kind == "sha256":
        create(root, "--object-format=sha256")
    elif kind in ("detached", "worktree"):
        git(project, "worktree", "add", *(["--detach"] if kind == "detached" else []), root, "HEAD~")
    else:
        options = {
            "shallow": ["--depth=2"],
            "blobless": ["--filter=blob:none"],
            "treeless": ["--filter=tree:0"],
            "sparse": ["--filter=blob:none", "--sparse"],
        }
        git(tmp_path, "clone", *options[kind], project.as_uri(), root)
    transfer.agrees_with(root)
    commit(root, {"b.c": "more\n"})
    transfer.agrees_with(root)
    assert transfer.objects_sent == 3


def test_a_partial_clone_sends_the_blobs_that_it_got_later(transfer, project, tmp_path):
    git(project, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", project.as_uri(), "partial")
    transfer.send(tmp_path / "partial")
    git(tmp_path / "partial", "checkout", "v1")
    shutil.rmtree(project)
    assert git(transfer.send(tmp_path / "partial"), "show", "HEAD:sub/s.c") == "one"


@pytest.mark.parametrize("staged", [False, True])
def test_a_repository_with_no_commit_answers_the_same(transfer, tmp_path, staged):
    git(tmp_path, "init", "-b", "trunk", "new")
    (tmp_path / "new/a.c").write_text("one\n")
    if staged:
        git(tmp_path / "new", "add", ".")
    assert "No commits yet on trunk" in git(transfer.agrees_with(tmp_path / "new"), "status", "-sb")


def test_submodules_answer_the_same_and_can_be_updated(transfer, project):
    add_submodules(project)
    git(project / "third/outer/inner", "checkout", "v1")
    src = transfer.agrees_with(project)
    assert answers(src / "third/outer") == answers(project / "third/outer")
    git(src, "submodule", "sync", "--recursive")
    git(src, "submodule", "update", "--init", "--recursive")
    assert (src / "third/outer/inner/a.c").read_text() == (src / "third/unused/a.c").read_text() == "three\n"
    transfer.check_out(transfer.repositories)
    assert git(src / "third/unused", "status", "--short") == ""


def test_a_repository_that_the_checkout_lost_leaves_the_workspace(transfer, project):
    add_submodules(project)
    src = transfer.send(project)
    transfer.check_out(transfer.repositories[:1])
    assert not (src / "third/outer/.git").exists()
    transfer.check_out([])
    assert not (src / ".git").exists()


def test_scripts_can_patch_and_check_out_other_revisions(transfer, project, tmp_path):
    src = transfer.send(project)
    git(src, "diff", "HEAD", "v1", f"--output={tmp_path}/patch")
    for _ in range(2):
        git(src, "checkout", "--", ".")
        git(src, "apply", "--index", tmp_path / "patch")
        transfer.check_out(transfer.repositories)
    git(src, "checkout", "--force", "HEAD~")
    assert (src / "sub/s.c").read_text() == "two\n"
    assert git(src, "config", "--local", "user.name") == "Orch"


def test_a_subfolder_answers_as_its_repository_does(transfer, project):
    add_submodules(project, "sub/third")
    commit(project, {"a.c": "outside\n"})
    asked = [*QUESTIONS[1:], "log --format=%H -- s.c", "ls-files *.c"]
    assert answers(transfer.send(project / "sub"), asked) == answers(project / "sub", asked)
    (project / "a.c").write_text("edited outside\n")
    assert git(transfer.send(project / "sub"), "describe", "--dirty") == git(project, "describe", "--dirty")
    git(project, "checkout", "a.c")
    (project / "sub/s.c").write_text("edited inside\n")
    git(project, "add", ".")
    assert answers(transfer.send(project / "sub"), asked) == answers(project / "sub", asked)


def test_what_the_upload_withholds_or_rewrites_is_not_dirty(transfer, project):
    add_submodules(project)
    (project / "link").symlink_to(project / "a.c")
    git(project, "config", "filter.upper.clean", "tr a-z A-Z")
    commit(project, {".gitattributes": "*.big filter=upper\n", "data.big": "lower\n"})
    src = transfer.send(project, exclude=["docs", "third/outer"])
    assert answers(src, QUESTIONS[:-1]) == answers(project, QUESTIONS[:-1])
    (src / "link").unlink()
    for name in ("docs/d.md", "data.big"):
        (project / name).write_text("edited\n")
    assert git(transfer.send(project), "diff", "--name-only").split() == ["data.big", "docs/d.md"]


def test_check_out_touches_no_working_file_and_points_into_the_sandbox(transfer, project):
    src = transfer.send(project)
    (src / ".git/index").write_text("damaged")
    before = stamps(src)
    transfer.stores.check_out(transfer.repositories, src, "/orch/git")
    changed = {path for path, _ in stamps(src).items() ^ before.items()}
    assert {path.relative_to(src).parts[0] for path in changed} == {".git"}
    store = transfer.repositories[0].store
    assert (src / ".git/objects/info/alternates").read_text() == f"/orch/git/{store}/objects\n"


def test_history_travels_once(transfer, project, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "FIRST_QUESTION", 1)
    transfer.send(project)
    git(tmp_path, "clone", project, "second")
    transfer.send(tmp_path / "second")
    assert transfer.objects_sent == 0
    for number in range(4):
        commit(project, {"a.c": f"{number}\n"})
    git(project, "tag", "-a", "-m", "old", "v0", "v1^{commit}")
    transfer.agrees_with(project)
    assert transfer.objects_sent == 4 * 3 + 1

    asked, [repository] = [], transfer.repositories
    assert not write_pack(project, repository, lambda ids: asked.append(ids) or ids, transfer.pack)
    assert asked == [tips(repository)]


def test_many_packs_are_merged_without_loss(transfer, project, monkeypatch):
    monkeypatch.setattr(repositories, "MAX_PACKS", 2)
    for number in range(5):
        commit(project, {"a.c": f"{number}\n"})
        git(transfer.send(project), "fsck")
    assert len(list(transfer.folder.glob("stores/*/objects/pack/*.pack"))) <= 3


def test_credentials_hooks_stashes_and_programs_stay_behind(transfer, project):
    (project / "a.c").write_text("SECRET\n")
    git(project, "stash")
    (project / ".git/hooks/post-checkout").write_text("SECRET")
    for key, value in {
        "remote.origin.url": "https://me:SECRET@example.org/p.git?token=SECRET",
        "remote.odd.url": "ext::SECRET",
        "remote.https://SECRET@example.org/p.fetch": "main",
        'submodule.a "b\\.url': "ssh://git:SECRET@example.org/s.git",
        "submodule.s.update": "!SECRET",
        "branch.main.remote": "https://SECRET@example.org/p.git",
        "http.extraheader": "SECRET",
        "credential.helper": "SECRET",
        "core.sshCommand": "SECRET",
    }.items():
        git(project, "config", key, value)
    src = transfer.send(project)
    assert "SECRET" not in repr(transfer.repositories)
    assert git(src, "remote", "get-url", "origin") == "https://example.org/p.git"
    assert git(src, "config", 'submodule.a "b\\.url') == "ssh://git@example.org/s.git"
    assert run(src, "cat-file", "-e", git(project, "rev-parse", "stash")).returncode != 0
    assert not (src / ".git/hooks").exists()


def test_a_malformed_description_is_refused_before_anything_changes(transfer, project):
    src = transfer.send(project)
    (src / "link").symlink_to(project)
    [good], before = transfer.repositories, stamps(transfer.folder.parent)
    for change in [
        *({"path": path} for path in ("..", str(project), "link", "a.c", "missing", ".git")),
        {"store": "../x"},
        {"head": "--all"},
        {"head": "", "branch": ""},
        {"branch": "refs/../../x"},
        {"refs": {"refs/heads/a\nb": good.head}},
        {"aliases": {"config": "refs/heads/main"}},
        {"shallow": ("x",)},
        {"prefix": "../x"},
        {"staged": ("../x",)},
        {"index": {"a.c": "nonsense"}},
        {"settings": {"core.fsmonitor": "program"}},
        {"settings": {"remote.origin.url": "ext::program"}},
        {"settings": {"core.abbrev": "7\n[alias]"}},
    ]:
        with pytest.raises(UsageError):
            transfer.check_out([replace(good, **change)])
    with pytest.raises(ClusterError, match="lacks the git history"):
        transfer.check_out([replace(good, head="1" * 40)])
    with pytest.raises(UsageError, match="object id"):
        transfer.stores.known(good.store, ["HEAD"])
    assert stamps(transfer.folder.parent) == before


@pytest.mark.parametrize("damage", ["truncated", "no header", "hole"])
def test_a_bad_pack_leaves_nothing_in_the_store(transfer, project, damage):
    transfer.send(project)
    parent, head = commit(project, {"b.c": "1"}), commit(project, {"b.c": "2"})
    [repository] = describe(project, [""], transfer.folder / "cache")
    write_pack(
        project, repository, lambda ids: {parent} & set(ids) if damage == "hole" else (), transfer.pack
    )
    body = transfer.pack.read_bytes().partition(b"\n")[2]
    with transfer.pack.open("wb") as file:
        if damage != "no header":
            PackHeader((head,), (), (), False).write(file)
        file.write(body[:-30] if damage == "truncated" else body)
    with pytest.raises(UsageError, match="uploaded git history"):
        transfer.stores.receive(repository.store, transfer.pack)
    assert transfer.stores.known(repository.store, [parent, head]) == []
    assert os.listdir(transfer.folder / "stores") == [repository.store]


def test_clone_finds_branches_tags_and_commits(project, tmp_path):
    folder, first, last = tmp_path / "a/clone", *git(project, "rev-parse", "v1^{commit}", "HEAD").split()
    git(project, "checkout", "-b", "side")
    side, pull = commit(project, {"b.c": "1"}), commit(project, {"b.c": "2"})
    git(project, "update-ref", "refs/pull/1/head", pull)
    git(project, "reset", "--hard", side)
    git(project, "checkout", "main")
    for ref, head in {"side": side, "v1": first, last[:8]: last, "refs/pull/1/head": pull, "": last}.items():
        clone(str(project), ref, folder)
        assert git(folder, "rev-parse", "HEAD") == head
    assert git(folder, "branch", "--show-current") == "main"
    assert git(folder, "describe") == git(project, "describe")


def test_clone_again_follows_the_remote_and_cleans_up(project, tmp_path):
    add_submodules(project)
    folder = tmp_path / "clone"
    clone(project.as_uri(), "main", folder)
    untouched = (folder / "docs/d.md").stat()
    for name in ("a.c", "stray", "third/outer/inner/a.c", "third/outer/inner/stray"):
        (folder / name).write_text("left by a build")
    commit(project, {"new.c": ""})
    git(project, "tag", "--force", "v1")
    clone(project.as_uri(), "main", folder)
    assert (git(folder, "status", "--short"), git(folder, "describe", "--tags")) == ("", "v1")
    assert (folder / "third/outer/inner/a.c").read_text() == "three\n"
    assert (folder / "docs/d.md").stat().st_mtime_ns == untouched.st_mtime_ns


@pytest.mark.parametrize(
    ("url", "ref"), [("--upload-pack=x", ""), ("ext::x", ""), ("", ""), ("p", "--force"), ("p", "a:b")]
)
def test_clone_refuses_options_and_programs(tmp_path, url, ref):
    with pytest.raises(UsageError, match="is not a git"):
        clone(url, ref, tmp_path / "clone")
    assert not (tmp_path / "clone").exists()


def test_clone_gives_the_reason_of_git(project, tmp_path):
    with pytest.raises(UsageError, match=r"does not appear to be a git repository|does not exist"):
        clone(str(tmp_path / "nothing"), "", tmp_path / "clone")
    with pytest.raises(UsageError, match="couldn't find remote ref nothing"):
        clone(str(project), "nothing", tmp_path / "clone")


def test_clone_uses_credentials_but_never_keeps_shows_or_asks_for_them(project, tmp_path, monkeypatch):
    class Guarded(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == "Basic bWU6U0VDUkVU":  # me:SECRET
                super().do_GET()
            else:
                self.send_response(401)
                self.send_header("WWW-Authenticate", "Basic")
                self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    git(project, "update-server-info")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Guarded, directory=project)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address, folder = f"127.0.0.1:{server.server_port}/.git", tmp_path / "clone"
        try:
            for _ in range(2):
                clone(f"http://me:SECRET@{address}", "v1", folder)
            for login in ("me:SECRETLY-WRONG@", "SECRET@", ""):
                with pytest.raises(UsageError, match="cannot fetch") as caught:
                    clone(f"http://{login}{address}", "", folder)
                assert "SECRET" not in str(caught.value)
        finally:
            server.shutdown()
    assert (folder / "sub/s.c").read_text() == "one\n"
    assert not [path for path in folder.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]
