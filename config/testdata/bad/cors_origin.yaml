pools: [{name: a, backends: ["http://a:8000"]}]
cors: {origins: [app.example]}
# error: router.yaml:2: cors.origins[0]: "app.example" must be "*" or an origin such as "https://app.example"
