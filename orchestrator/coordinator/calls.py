"""Tracks clients' open calls, and turns their errors into gRPC statuses."""

import asyncio
import contextlib
import logging
import sqlite3
import time
from collections.abc import AsyncIterator
from typing import Any

import grpc

from orchestrator.coordinator.authenticator import ANYONE, WRONG_TOKEN, Authenticator, Bearer
from orchestrator.coordinator.builds import NotFoundError
from orchestrator.coordinator.fleet import NameTakenError
from orchestrator.errors import DiskFullError, OrchError, UsageError
from orchestrator.store.blobs import BadBlobError
from orchestrator.store.space import is_full

Call = grpc.aio.ServicerContext[Any, Any]

_DETAIL_CHARACTERS = 2000  # gRPC drops a status with long details
_log = logging.getLogger(__name__)


class NotYoursError(OrchError):
    pass


class Calls:
    """Wraps every client's call, and so knows when the last one was."""

    def __init__(self, authenticator: Authenticator | None) -> None:
        self._authenticator = authenticator
        self._tasks: dict[asyncio.Task[Any], str] = {}  # of the open calls, with their tokens' names
        self._open: list[float] = []  # when each began
        self._last = time.monotonic()

    def idle_seconds(self) -> float:
        return 0 if self._open else time.monotonic() - self._last

    def oldest(self) -> float:
        """When the longest open call began, or now."""
        return min(self._open, default=time.time())

    def bearer(self, call: Call) -> Bearer:
        return self._authenticator.bearer(call.invocation_metadata()) if self._authenticator else ANYONE

    def end_those_of(self, name: str) -> None:
        for task in [task for task, own in self._tasks.items() if own == name]:
            task.cancel()

    @contextlib.asynccontextmanager
    async def serving(
        self, call: Call, bad_blob: grpc.StatusCode = grpc.StatusCode.NOT_FOUND
    ) -> AsyncIterator[None]:
        bearer, task = self.bearer(call), asyncio.current_task()
        if not bearer.roles:
            await call.abort(grpc.StatusCode.UNAUTHENTICATED, WRONG_TOKEN)
        assert task
        self._open.append(began := time.time())
        self._tasks[task] = bearer.name
        try:
            yield
        except asyncio.CancelledError:
            if not bearer.name or self.bearer(call).roles:
                raise
            await call.abort(grpc.StatusCode.UNAUTHENTICATED, WRONG_TOKEN)
        except NotYoursError as error:
            await call.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        except BadBlobError as error:
            await call.abort(bad_blob, str(error))
        except NotFoundError as error:
            await call.abort(grpc.StatusCode.NOT_FOUND, str(error))
        except NameTakenError as error:
            await call.abort(grpc.StatusCode.ALREADY_EXISTS, str(error))
        except OrchError as error:
            code = (
                grpc.StatusCode.INVALID_ARGUMENT if isinstance(error, UsageError) else grpc.StatusCode.ABORTED
            )
            await call.abort(code, str(error)[:_DETAIL_CHARACTERS])
        except (OSError, sqlite3.OperationalError) as error:
            if is_full(error):
                await call.abort(grpc.StatusCode.ABORTED, str(DiskFullError()))
            _log.exception("a call failed")
            await call.abort(grpc.StatusCode.ABORTED, f"the coordinator could not go on: {error}")
        finally:
            self._tasks.pop(task, None)
            self._open.remove(began)
            self._last = time.monotonic()
