"""What a submit says about the git repositories in its tree."""

from dataclasses import dataclass, field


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
