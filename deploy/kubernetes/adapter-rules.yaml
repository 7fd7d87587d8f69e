# Values for prometheus-adapter's Helm chart.
rules:
  external:
    - seriesQuery: '{__name__=~"orch_(queue|running)_steps"}'
      resources: {namespaced: false}
      metricsQuery: sum by (kind) (<<.Series>>{<<.LabelMatchers>>})
