"""What a submit says about the git repositories in its tree."""

from dataclasses import dataclass, field

SUBMODULE_MODE = "160000"
SYMLINK_MODE = "120000"


@dataclass(frozen=True)
class Repository:
    path: str  # of its working tree in the uploaded tree; "" for the root
    store: str  # a digest that names the coordinator's object store for this line of history
    head: str  # the commit; "" before the first one
    branch: str = ""  # the full ref that HEAD names; "" when detached
    refs: dict[str, str] = field(default_factory=dict)
    shallow: tuple[str, ...] = ()
    prefix: str = ""  # where the uploaded tree lies in the repository, if it is not the whole of it
    settings: dict[str, str] = field(default_factory=dict)  # harmless git config, with no credentials
    staged: tuple[str, ...] = ()  # paths whose index entry differs from HEAD
    deleted: tuple[str, ...] = ()  # tracked paths that the checkout lacks
    dirty: bool = False
    pack: str = ""  # a blob with the objects that the store lacks; "" when it lacks none
    # The index entries of each staged path, as "MODE ID STAGE" joined by commas. "" stands for
    # `git add --intent-to-add`. A staged path that is not here has left the index.
    index: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # symbolic refs, such as refs/remotes/origin/HEAD
    # Symlinks and filtered files (Git LFS) can differ from their blobs with no edit. These were edited.
    edited: tuple[str, ...] = ()


def tips(repository: Repository) -> list[str]:
    """The objects that the store must hold, each with all that it reaches."""
    ids = {repository.head, *repository.refs.values()} - {""}
    for entries in filter(None, repository.index.values()):
        ids.update(entry.split()[1] for entry in entries.split(",") if not entry.startswith(SUBMODULE_MODE))
    return sorted(ids)
