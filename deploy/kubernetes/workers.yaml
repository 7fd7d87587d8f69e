# A worker takes its slots and memory from its limits. SIGTERM drains it within the grace period. It has no
# liveness probe: one that hangs loses its jobs anyway, and one that waits for the coordinator is sound.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker-cpu
spec:
  selector:
    matchLabels: {app: orch-worker-cpu}
  template:
    metadata:
      labels: {app: orch-worker-cpu}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 3600
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        runAsNonRoot: true
        fsGroup: 10001
      containers:
        - name: worker
          image: orch-worker-cpu
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env:
            - {name: ORCH_COORDINATOR, value: "coordinator:7420"}
            - name: ORCH_TOKEN
              valueFrom: {secretKeyRef: {name: orch, key: token}}
          resources:
            limits: {cpu: "8", memory: 16Gi}
          readinessProbe:
            exec: {command: [orch, health]}
            periodSeconds: 20
            timeoutSeconds: 10
          volumeMounts:
            - {name: state, mountPath: /var/lib/orch}
      volumes:
        - name: state
          emptyDir: {sizeLimit: 40Gi}
---
# Compiling CUDA needs no device. Without the tolerations and the GPU limit, this pool runs on any node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker-cuda
spec:
  selector:
    matchLabels: {app: orch-worker-cuda}
  template:
    metadata:
      labels: {app: orch-worker-cuda}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 3600
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        runAsNonRoot: true
        fsGroup: 10001
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: orch-worker-cuda
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env:
            - {name: ORCH_COORDINATOR, value: "coordinator:7420"}
            - name: ORCH_TOKEN
              valueFrom: {secretKeyRef: {name: orch, key: token}}
          resources:
            limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
          readinessProbe:
            exec: {command: [orch, health]}
            periodSeconds: 20
            timeoutSeconds: 10
          volumeMounts:
            - {name: state, mountPath: /var/lib/orch}
      volumes:
        - name: state
          emptyDir: {sizeLimit: 40Gi}
