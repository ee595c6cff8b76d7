# Triton leaves 8000 and 8001 to the proxy. Its probes name the port `http`, so they follow it and no fault
# can fail them.
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --http-port=18000}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --grpc-port=18001}
- op: add
  path: /spec/template/spec/containers/0/ports
  value:
    - {name: http, containerPort: 18000}
    - {name: metrics, containerPort: 8002}
