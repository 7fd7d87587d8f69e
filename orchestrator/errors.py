"""Errors that a user sees: a cause, a way out and an exit status, never a traceback."""

from orchestrator.credentials import masked


class OrchError(Exception):
    """The build failed."""

    exit_status = 1
    reason = ""  # a stable word, for an error that a program can act on

    def __init__(self, cause: str, remedy: str = "") -> None:
        cause, remedy = masked(cause), masked(remedy)
        super().__init__(f"{cause}\n{remedy}" if remedy else cause)
        self.cause = cause
        self.remedy = remedy

    def reworded(self, cause: str, remedy: str) -> "OrchError":
        """It keeps its kind, whatever arguments that kind takes."""
        OrchError.__init__(self, cause, remedy)
        return self


class UsageError(OrchError):
    """The command line, the config or the checkout is wrong."""

    exit_status = 2


class ClusterError(OrchError):
    """The cluster cannot be reached, or cannot run this build."""

    exit_status = 3


class DiskFullError(ClusterError):
    reason = "disk-full"
    CAUSE = "the coordinator's disk is full"

    def __init__(self) -> None:
        super().__init__(
            self.CAUSE,
            "Free some space there (`orch cache prune` can), and submit again: finished steps are kept.",
        )
