version: 1
timeouts: {outage: 1m}
