# For the Prometheus Operator. Leave it out of `resources` if the cluster has none.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: triton-chaos
spec:
  selector:
    matchLabels: {triton-chaos: enabled}
  podMetricsEndpoints:
    - port: metrics
    - port: chaos-admin
      authorization:
        credentials: {name: triton-chaos-admin, key: token}
