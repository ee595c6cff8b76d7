summary: The server buffers all the responses of a stream that is not read, and the model is not slowed
triton: "2.51"
workloads:
  # One request, so that the server grows by 1 GiB at most.
  - kind: grpc_stream
    model: streamer
    calls: 1
    inputs: [{name: INPUT, datatype: UINT8, shape: [16]}]
    parameters: {count: 1024, size: 1048576, interval_ms: 5}
faults: ["slow_reader:stall=forever"]
limit: 15s
expect:
  - kind: memory_growth
