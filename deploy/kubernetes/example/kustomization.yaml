# A test deployment of Triton with the sidecar. First:
#   kubectl create secret generic triton-chaos-admin --from-literal=token=$(openssl rand -hex 16)
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [triton.yaml, metrics.yaml]
components: [../sidecar]
images:
  - {name: triton-chaos-proxy, newName: registry.example.com/triton-chaos-proxy, newTag: 0.1.0}
