"""The API's calls about the caches. A build needs none, and does not wait for them to load."""

from orchestrator.client.api import Api
from orchestrator.wire.caches import (
    Explanation,
    Exported,
    ExportRequest,
    Header,
    Imported,
    Pruned,
    PruneRequest,
    Stored,
)
from orchestrator.wire.codec import decode, encode
from orchestrator.wire.v1 import orch_pb2 as proto


class CacheApi:
    def __init__(self, api: Api) -> None:
        self._ask = api.ask

    def explain(self, id: str, file: str = "") -> Explanation:
        return decode(self._ask("Explain", proto.ExplainRequest(id=id, file=file)), Explanation)

    def headers(self, id: str) -> list[Header]:
        return [decode(each, Header) for each in self._ask("Headers", proto.BuildName(id=id)).headers]

    def cache_stats(self) -> Stored:
        return decode(self._ask("CacheStats", proto.Nothing()), Stored)

    def prune(self, request: PruneRequest) -> Pruned:
        return decode(self._ask("Prune", encode(request, proto.PruneRequest)), Pruned)

    def export_cache(self, request: ExportRequest) -> Exported:
        return decode(self._ask("ExportCache", encode(request, proto.ExportRequest)), Exported)

    def import_cache(self, blob: str) -> Imported:
        return decode(self._ask("ImportCache", proto.CacheFile(blob=blob)), Imported)
