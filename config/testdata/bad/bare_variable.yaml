pools: [{name: a, backends: ["http://a:8000"]}]
admin: {token: ${ADMIN_TOKEN}}
# error: router.yaml:2: not valid YAML: ',' or '}' must be specified; inside [ ] and { }, put quotes around a variable: "${NAME}"
