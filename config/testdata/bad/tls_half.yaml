pools: [{name: a, backends: ["http://a:8000"]}]
tls: {cert_file: cert.pem}
# error: router.yaml:2: tls: needs both cert_file and key_file; they may be the same file
