pools:
  - name: a
    backends: ["http://a"]
    precision: fp16
# error: router.yaml:4: pools[0].precision: "fp16" is not a precision; use one of: bf16, fp8
