pools: [{name: a, backends: ["http://a:8000"]}]
aliases: {chat: {a: 0, b: 0}}
# error: router.yaml:2: aliases.chat: needs a model with a weight above 0, such as {llama-a: 90, llama-b: 10}
