"""Tracks clients' open calls, and turns their errors into gRPC statuses."""

import contextlib
import logging
import sqlite3
import time
from collections.abc import AsyncIterator
from typing import Any

import grpc

from orchestrator.coordinator.builds import UnknownBuildError
from orchestrator.coordinator.fleet import NameTakenError
from orchestrator.errors import DiskFullError, OrchError, UsageError
from orchestrator.store.blobs import BadBlobError
from orchestrator.store.space import is_full

Call = grpc.aio.ServicerContext[Any, Any]

_DETAIL_CHARACTERS = 2000  # gRPC drops a status with long details
_log = logging.getLogger(__name__)


class Calls:
    """Wraps every client's call, and so knows when the last one was."""

    def __init__(self) -> None:
        self._open: list[float] = []  # when each began
        self._last = time.monotonic()

    def idle_seconds(self) -> float:
        return 0 if self._open else time.monotonic() - self._last

    def oldest(self) -> float:
        """When the longest open call began, or now."""
        return min(self._open, default=time.time())

    @contextlib.asynccontextmanager
    async def serving(
        self, call: Call, bad_blob: grpc.StatusCode = grpc.StatusCode.NOT_FOUND
    ) -> AsyncIterator[None]:
        self._open.append(began := time.time())
        try:
            yield
        except BadBlobError as error:
            await call.abort(bad_blob, str(error))
        except UnknownBuildError as error:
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
            self._open.remove(began)
            self._last = time.monotonic()
