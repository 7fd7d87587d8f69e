apiVersion: v1
kind: Service
metadata:
  name: coordinator
spec:
  selector: {app: orch-coordinator}
  ports:
    - {name: grpc, port: 7420}
    - {name: metrics, port: 7421}
---
# One replica, with its own two Redis servers. Its builds go on after a restart.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: coordinator
spec:
  serviceName: coordinator
  replicas: 1
  selector:
    matchLabels: {app: orch-coordinator}
  template:
    metadata:
      labels: {app: orch-coordinator}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120  # It saves the cache.
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: coordinator
          image: orch-coordinator
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env:
            - name: ORCH_TOKEN
              valueFrom: {secretKeyRef: {name: orch, key: token}}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: metrics, containerPort: 7421}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {cpu: "8", memory: 16Gi}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            tcpSocket: {port: grpc}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 15
            failureThreshold: 6
          volumeMounts:
            - {name: state, mountPath: /var/lib/orch}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
