groups:
  - name: orch
    rules:
      - alert: OrchCoordinatorDown
        expr: up{job="orch"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The coordinator does not answer. Its builds go on once it is back.

      - alert: OrchNoWorkers
        expr: sum without (pool, state) (orch_workers{state="ready"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready. Their logs, or `orch workers`, say why.

      - alert: OrchQueueStuck
        expr: orch_queue_steps > 0 and increase(orch_attempts_started_total[5m]) == 0
        for: 25m
        labels: {severity: warning}
        annotations:
          summary: Steps wait, and none of their kind has started for half an hour. `orch watch` shows what runs.

      - alert: OrchHitRateFalling
        expr: |
          sum without (tier) (increase(orch_cache_hits_total{stage="compile"}[1h]))
            / sum without (outcome) (increase(orch_steps_total{stage="compile", outcome=~"ran|cached"}[1h]))
          < 0.5 * sum without (tier) (increase(orch_cache_hits_total{stage="compile"}[1d]))
            / sum without (outcome) (increase(orch_steps_total{stage="compile", outcome=~"ran|cached"}[1d]))
          and increase(orch_cache_misses_total{stage="compile"}[1h]) > 500
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The hit rate is under half of the last day's. `orch explain` says why a build missed.

      - alert: OrchFlakyGenerator
        expr: increase(orch_flaky_steps_total[6h]) > 2.5
        labels: {severity: info}
        annotations:
          summary: Generators have needed retries three times or more in six hours. A build's summary names them.

      - alert: OrchDiskFilling
        expr: |
          orch_disk_bytes{state="free"} / ignoring (state) sum without (state) (orch_disk_bytes) < 0.1
          or orch_worker_disk_bytes{state="free"} / ignoring (state) sum without (state) (orch_worker_disk_bytes) < 0.1
          or sum without (state) (predict_linear(orch_disk_bytes{state="free"}[2h], 4 * 3600)) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A disk is nine tenths full, or will be full in four hours. Lower --disk, or enlarge it.
