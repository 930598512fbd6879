# The keys for KV events and transfers. All later versions must read this file as it is.
version: 1
pools:
  - {name: asked, backends: ["http://gpu-1:8000"], kv_events: auto}
  - {name: fixed, backends: ["http://gpu-2:8000"], kv_events: 5557}
  - {name: silent, backends: ["http://gpu-3:8000"], kv_events: off}
