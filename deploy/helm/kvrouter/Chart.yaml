apiVersion: v2
name: kvrouter
description: An OpenAI-compatible gateway that routes each request to the vLLM replica where it adds the least latency
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0" # for the sleep action of preStop
