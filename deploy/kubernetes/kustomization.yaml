apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: orch
resources: [coordinator.yaml, workers.yaml, scaling.yaml]
# Name the registry that you push the Dockerfile's targets to.
images:
  - {name: orch-coordinator, newName: registry.example.com/orch-coordinator, newTag: "0.1.0"}
  - {name: orch-worker-cpu, newName: registry.example.com/orch-worker-cpu, newTag: "0.1.0"}
  - {name: orch-worker-cuda, newName: registry.example.com/orch-worker-cuda, newTag: "0.1.0"}
