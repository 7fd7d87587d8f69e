"""Why a build took as long as it did: `orch report`."""
