pools: [{name: a, backends: ["http://a:8000"]}]
aliases: {chat: {inner: 1}, inner: {a: 1}}
# error: router.yaml:2: aliases.chat.inner: leads to a split; name a model that a replica serves
