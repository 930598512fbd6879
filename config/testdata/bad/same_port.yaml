pools: [{name: a, backends: ["http://a:8000"]}]
admin: {listen: "127.0.0.1:8080"}
# error: router.yaml:2: admin.listen: "127.0.0.1:8080" is also the clients' address; give each a port of its own
