pools: [{dns: "_http._tcp.llama:8000"}]
# error: router.yaml:1: pools[0].dns: "_http._tcp.llama:8000" is an SRV name, whose records give the ports; remove the port
