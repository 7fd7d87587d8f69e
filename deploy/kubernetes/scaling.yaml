# A worker for every 32 steps that wait. The second metric keeps those that are busy: a full worker of 8 slots
# holds 16 steps. Both come from Prometheus, through an adapter with adapter-rules.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: worker-cpu
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker-cpu}
  minReplicas: 1
  maxReplicas: 50
  metrics:
    - type: External
      external:
        metric:
          name: orch_queue_steps
          selector: {matchLabels: {kind: cpu}}
        target: {type: AverageValue, averageValue: "32"}
    - type: External
      external:
        metric:
          name: orch_running_steps
          selector: {matchLabels: {kind: cpu}}
        target: {type: AverageValue, averageValue: "16"}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 600}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: worker-cuda
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker-cuda}
  minReplicas: 1
  maxReplicas: 8
  metrics:
    - type: External
      external:
        metric:
          name: orch_queue_steps
          selector: {matchLabels: {kind: cuda}}
        target: {type: AverageValue, averageValue: "32"}
    - type: External
      external:
        metric:
          name: orch_running_steps
          selector: {matchLabels: {kind: cuda}}
        target: {type: AverageValue, averageValue: "16"}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 600}
