# The proxy in front of NVIDIA's Triton image. Clients use localhost:9001, for gRPC and HTTP alike.
#   ADMIN_TOKEN=$(openssl rand -hex 16) MODELS=/path/to/models FAULTS=bdp_storm docker compose up
name: triton-chaos

services:
  triton:
    image: nvcr.io/nvidia/tritonserver:${TRITON_TAG:-24.10}-py3
    command: [tritonserver, --model-repository=/models]
    shm_size: 1gb
    # gpus: all
    volumes:
      - ${MODELS:-../proxy/triton_chaos/lab/models}:/models:ro
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://localhost:8000/v2/health/ready"]
      interval: 5s
      start_period: 10m

  proxy:
    image: triton-chaos-proxy
    build: {context: .., dockerfile: deploy/Dockerfile}
    command:
      - --upstream=triton:8001
      - --http-upstream=triton:8000
      - --metrics-url=http://triton:8002/metrics
      - --admin=0.0.0.0:9002
    environment:
      TRITON_CHAOS_FAULT: ${FAULTS:-}
      TRITON_CHAOS_ADMIN_TOKEN: ${ADMIN_TOKEN:?set ADMIN_TOKEN to a secret for the admin API}
    ports: ["127.0.0.1:9001:9001", "127.0.0.1:9002:9002"]
    volumes: ["recordings:/data"]
    read_only: true
    cap_drop: [ALL]
    depends_on:
      triton: {condition: service_healthy}

volumes:
  recordings:
