pools: [{dns: "http://llama:8000", tls: {ca_file: ca.pem}}]
# error: router.yaml:1: pools[0].tls: has no effect on an http:// backend; write https://
