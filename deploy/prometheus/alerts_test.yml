# promtool test rules deploy/prometheus/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a restart is no outage
    interval: 1m
    input_series:
      - series: up{job="orch"}
        values: 1 0 1 0x9
    promql_expr_test:
      - eval_time: 2m
        expr: count by (instance, kind) (ALERTS{alertname="OrchCoordinatorDown", alertstate="firing"})
        exp_samples: []
      - eval_time: 6m
        expr: count by (instance, kind) (ALERTS{alertname="OrchCoordinatorDown", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]

  - name: a worker that drains or is set aside does not count
    interval: 1m
    input_series:
      - series: orch_workers{pool="cpu", state="ready"}
        values: 1x9 0x20
      - series: orch_workers{pool="cpu", state="draining"}
        values: 0x9 1x20
      - series: orch_workers{pool="cpu", state="set-aside"}
        values: 1x30
    promql_expr_test:
      - eval_time: 12m
        expr: count by (instance, kind) (ALERTS{alertname="OrchNoWorkers", alertstate="firing"})
        exp_samples: []
      - eval_time: 16m
        expr: count by (instance, kind) (ALERTS{alertname="OrchNoWorkers", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]

  - name: only the queue that does not move is stuck
    interval: 1m
    input_series:
      - series: orch_queue_steps{kind="cpu"}
        values: 9x40
      - series: orch_attempts_started_total{kind="cpu"}
        values: 0+1x40
      - series: orch_queue_steps{kind="cuda"}
        values: 9x40
      - series: orch_attempts_started_total{kind="cuda"}
        values: 5x40
      - series: orch_queue_steps{kind="device"}
        values: 0x40
      - series: orch_attempts_started_total{kind="device"}
        values: 0x40
    promql_expr_test:
      - eval_time: 20m
        expr: count by (instance, kind) (ALERTS{alertname="OrchQueueStuck", alertstate="firing"})
        exp_samples: []
      - eval_time: 35m
        expr: count by (instance, kind) (ALERTS{alertname="OrchQueueStuck", alertstate="firing"})
        exp_samples: [{labels: '{kind="cuda"}', value: 1}]

  - name: nine tenths hit for ten hours, and then none
    interval: 5m
    input_series:
      - series: orch_cache_hits_total{stage="compile", tier="sccache"}
        values: 0+90x120 10800x40
      - series: orch_steps_total{stage="compile", outcome="cached"}
        values: 0+90x120 10800x40
      - series: orch_steps_total{stage="compile", outcome="ran"}
        values: 0+10x120 1300+100x40
      - series: orch_cache_misses_total{stage="compile"}
        values: 0+10x120 1300+100x40
    promql_expr_test:
      - eval_time: 10h30m
        expr: count by (instance, kind) (ALERTS{alertname="OrchHitRateFalling", alertstate="firing"})
        exp_samples: []
      - eval_time: 12h
        expr: count by (instance, kind) (ALERTS{alertname="OrchHitRateFalling", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]

  - name: one flaky step is not news
    interval: 1m
    input_series:
      - series: orch_flaky_steps_total
        values: 0x30 1x30 3x30
    promql_expr_test:
      - eval_time: 50m
        expr: count by (instance, kind) (ALERTS{alertname="OrchFlakyGenerator", alertstate="firing"})
        exp_samples: []
      - eval_time: 70m
        expr: count by (instance, kind) (ALERTS{alertname="OrchFlakyGenerator", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]

  - name: one disk is nearly full, one is filling, and one is neither
    interval: 1m
    input_series:
      - series: orch_worker_disk_bytes{instance="full", state="free"}
        values: 5x60
      - series: orch_worker_disk_bytes{instance="full", state="used"}
        values: 95x60
      - series: orch_disk_bytes{instance="filling", state="free"}
        values: 900-5x60
      - series: orch_disk_bytes{instance="filling", state="used"}
        values: 100+5x60
      - series: orch_disk_bytes{instance="steady", state="free"}
        values: 200x60
      - series: orch_disk_bytes{instance="steady", state="used"}
        values: 800x60
    promql_expr_test:
      - eval_time: 20m
        expr: count by (instance, kind) (ALERTS{alertname="OrchDiskFilling", alertstate="firing"})
        exp_samples: []
      - eval_time: 45m
        expr: count by (instance, kind) (ALERTS{alertname="OrchDiskFilling", alertstate="firing"})
        exp_samples: [{labels: '{instance="filling"}', value: 1}, {labels: '{instance="full"}', value: 1}]
