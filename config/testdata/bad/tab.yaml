pools: [{name: a, backends: ["http://a:8000"]}]
admin:
	token: hunter2
# error: router.yaml:3: not valid YAML: found character '	' that cannot start any token; indent with spaces, not tabs
