pools: [{name: a, backends: ["http://a:8000"]}]
listen: 8080
# error: router.yaml:2: listen: "8080" must be host:port, such as 127.0.0.1:8080, or :8080 for every interface
