# Lay this over compose.yaml for two real vLLM replicas, on NVIDIA GPUs 0 and 1: one with a BF16 KV cache, one with FP8.
x-vllm: &vllm
  image: vllm/vllm-openai:${VLLM_VERSION:-v0.32.0}
  entrypoint: [vllm, serve, "${MODEL:-meta-llama/Llama-3.1-8B-Instruct}", --enable-prompt-tokens-details]
  environment: [HF_TOKEN]
  volumes: ["models:/root/.cache/huggingface"]
  shm_size: 8g
  restart: unless-stopped

services:
  router:
    environment:
      ROUTER_BACKEND: http://vllm-bf16:8000,http://vllm-fp8:8000
      ROUTER_ADMIN_TOKEN: ${ROUTER_ADMIN_TOKEN:?choose a token for the admin port}
    depends_on: !override [vllm-bf16, vllm-fp8, collector]

  vllm-bf16:
    <<: *vllm
    command: [--kv-cache-dtype=bfloat16] # auto may take FP8 from the checkpoint; a float16 model needs float16
    deploy: {resources: {reservations: {devices: [{driver: nvidia, device_ids: ["0"], capabilities: [gpu]}]}}}

  vllm-fp8:
    <<: *vllm
    command: [--kv-cache-dtype=fp8]
    deploy: {resources: {reservations: {devices: [{driver: nvidia, device_ids: ["1"], capabilities: [gpu]}]}}}

  replicas:
    profiles: [simulated]

  traffic:
    profiles: [traffic]

volumes:
  models:
