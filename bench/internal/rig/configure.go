package rig

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"strings"
	"time"
)

func (g *Gateway) arguments() []string {
	switch g.Name {
	case Router:
		return []string{"serve", "--config", g.path("conf")}
	case Nginx:
		return []string{"-e", "stderr", "-c", g.path("conf")}
	}
	arguments := []string{"--log-level", "warning"}
	if g.Name == smg {
		arguments = []string{"launch", "--log-level", "warn"}
	}
	host, port, _ := net.SplitHostPort(g.listen)
	_, adminPort, _ := net.SplitHostPort(g.admin)
	arguments = append(arguments, "--policy", "cache_aware", "--host", host, "--port", port,
		"--prometheus-host", host, "--prometheus-port", adminPort, "--worker-urls")
	return append(arguments, g.settings.Backends...)
}

// configure writes the gateway's file, whole or not at all. Each reload changes a limit that no request reaches.
func (g *Gateway) configure() error {
	var text string
	switch bodyMiB := 64 + g.reloads; g.Name {
	case Router:
		text = fmt.Sprintf("listen: %s\nadmin: {listen: %q}\npools:\n  - backends: [\"%s\"]\n", g.listen, g.admin, strings.Join(g.settings.Backends, `", "`))
		if g.settings.Mirror != "" {
			text += fmt.Sprintf("  - {name: mirror, backends: [%q], mirror: 10%%}\nusage: {dir: %q}\n", g.settings.Mirror, g.path("usage"))
		}
		text += fmt.Sprintf("limits: {body: %dMiB}\n", bodyMiB)
		if g.settings.Stall > 0 {
			text += fmt.Sprintf("timeouts: {first_token: %v, stall: %[1]v}\n", g.settings.Stall)
		}
		text += g.settings.More
	case Nginx:
		servers := strings.ReplaceAll(strings.Join(g.settings.Backends, "; "), "http://", "server ")
		text = fmt.Sprintf(nginxFile, g.path(""), servers, g.listen, bodyMiB, cmp.Or(g.settings.Stall, time.Hour).Milliseconds())
	default:
		return nil
	}
	if err := os.WriteFile(g.path("new"), []byte(text), 0o600); err != nil {
		return err
	}
	return os.Rename(g.path("new"), g.path("conf"))
}

// nginxFile is nginx at its best for this job: bodies stay in memory, connections are kept, and failures are retried.
const nginxFile = `
daemon off;
worker_processes 1;
worker_rlimit_nofile 20000;
pid %[1]spid;
events { worker_connections 20000; }
http {
	access_log off;
	client_body_temp_path %[1]sbodies;
	proxy_temp_path %[1]sreplies;
	fastcgi_temp_path %[1]sreplies;
	scgi_temp_path %[1]sreplies;
	uwsgi_temp_path %[1]sreplies;
	upstream replicas {
		least_conn;
		%[2]s;
		keepalive 1024;
		keepalive_requests 1000000;
		keepalive_timeout 4s;
	}
	server {
		listen %[3]s backlog=4096;
		keepalive_requests 1000000;
		client_max_body_size %[4]dm;
		client_body_buffer_size 8m;
		location / {
			proxy_pass http://replicas;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_buffering off;
			proxy_read_timeout %[5]dms;
			proxy_next_upstream error timeout http_500 http_502 http_503 non_idempotent;
		}
	}
}
`
