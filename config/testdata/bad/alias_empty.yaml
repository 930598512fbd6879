pools: [{name: a, backends: ["http://a:8000"]}]
aliases: {a: ""}
# error: router.yaml:2: aliases.a: needs a name and a model, such as chat: llama-3.1-8b
