# The gateway reloads this file when it changes. /usr/share/doc/kvrouter/docs/configuration.md lists every key.
# Keep secrets in /etc/kvrouter/env as NAME=value, and write ${NAME} here.
version: 1

# Read security.md, in the same folder, before you open either port to other hosts.
listen: 127.0.0.1:8080
admin:
  listen: 127.0.0.1:8081

pools:
  - backends:
      - http://127.0.0.1:8000
