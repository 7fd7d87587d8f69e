apiVersion: 1
providers:
  - name: orch
    folder: Orch
    type: file
    options: {path: /etc/grafana/dashboards}
