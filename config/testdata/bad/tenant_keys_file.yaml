pools: [{name: a, backends: ["http://a:8000"]}]
tenants: [{name: t, keys_file: absent.txt}]
# error: router.yaml:2: tenants[0].keys_file: cannot be read: open absent.txt: no such file or directory
