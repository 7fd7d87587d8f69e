global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: orch
    static_configs:
      - targets: ["coordinator:7421"]
  # The coordinator lists its workers, and serves their metrics too.
  - job_name: orch-workers
    http_sd_configs:
      - url: http://coordinator:7421/workers
        refresh_interval: 15s
