version: 1
pools: [{backends: ["http://gpu-1:8000"]}]
routing: {max_wait: 3m}
timeouts: {outage: 1m}
failover: {hold: false}
