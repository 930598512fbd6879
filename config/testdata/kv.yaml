# The keys for KV events and transfers. All later versions must read this file as it is.
version: 1
pools:
  - {name: asked, backends: ["http://gpu-1:8000"], kv_events: auto}
  - {name: fixed, backends: ["http://gpu-2:8000"], kv_events: 5557}
  - {name: silent, backends: ["http://gpu-3:8000"], kv_events: off}
  - {name: prefillers, backends: ["http://gpu-4:8000"], role: prefill, kv_connector: mooncake, mooncake_port: 9000}
  - {name: decoders, backends: ["http://gpu-5:8000"], role: decode, kv_connector: mooncake}
  - {name: mixed, backends: ["http://gpu-6:8000"], role: both, kv_connector: auto}
routing:
  split: always
