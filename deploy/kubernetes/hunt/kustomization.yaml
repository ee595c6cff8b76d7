apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [job.yaml]
images:
  - {name: triton-chaos-proxy, newName: registry.example.com/triton-chaos-proxy, newTag: 0.1.0}
