pools: [{name: a, backends: ["http://a:8000"]}]
admin: &a {}
limits: &a {}
# error: router.yaml:3: this anchor is already in use; give it another name
