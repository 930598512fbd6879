// Package address reads the ways in which people write where replicas are, for the configuration and for discovery alike.
// Its errors continue a sentence that begins with the text, as Shown gives it.
package address

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"
)

var (
	privateParts = regexp.MustCompile(`^(\w+://)?.*@|[?#].*`)
	apiRoute     = regexp.MustCompile(`/v1/(chat/completions|completions|responses|messages|embeddings|models)$`)
	domainName   = regexp.MustCompile(`^([\w-]{1,63}\.)*[\w-]{1,63}\.?$`)
)

// ErrPrivate refuses a URL that may hold a secret.
var ErrPrivate = errors.New("must have no user, password or query; a key goes in the pool's api_key")

// Shown leaves out the parts of a URL that may be secret.
func Shown(text string) string { return privateParts.ReplaceAllString(text, "${1}…") }

// Trim drops what OpenAI clients' base URLs end with.
func Trim(text string) string {
	text = strings.TrimSuffix(strings.TrimRight(strings.TrimSpace(text), "/"), "/v1")
	if scheme, rest, ok := strings.Cut(text, "://"); ok {
		return strings.ToLower(scheme) + "://" + rest
	}
	return text
}

// Of returns the host:port of a replica's URL, which is scheme://host[:port][/path] and nothing more.
func Of(text string) (string, error) {
	u, err := url.Parse(text)
	switch {
	case Shown(text) != text:
		return "", ErrPrivate
	case strings.ContainsAny(text, ", "):
		return "", errors.New("must be one URL; give each replica an entry or a flag of its own")
	case !strings.Contains(text, "://"):
		return "", errors.New("must begin with http:// or https://")
	case err != nil || u.Hostname() == "" || !ValidPort(u):
		return "", errors.New(`is not a URL such as "http://gpu-1:8000"`)
	case !strings.HasPrefix(text, "http://") && !strings.HasPrefix(text, "https://"):
		return "", errors.New("must begin with http:// or https://")
	case apiRoute.MatchString(u.Path):
		return "", errors.New("names one route of the API; end it before /v1")
	case u.Path != "" && (path.Clean(u.Path) != u.Path || u.Path == "/"):
		return "", errors.New(`must have a plain path, without "//", "." or ".."`)
	}
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	return net.JoinHostPort(strings.ToLower(u.Hostname()), port), nil
}

// Key is the same for all ways to write one replica's valid URL. Replicas behind one ingress differ only in their paths.
func Key(text string) string {
	hostPort, _ := Of(text)
	if u, err := url.Parse(text); err == nil {
		return hostPort + u.Path
	}
	return hostPort
}

// ValidPort reports whether u has a usable port, or none.
func ValidPort(u *url.URL) bool {
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	return err == nil && port > 0 || u.Port() == "" && !strings.HasSuffix(u.Host, ":")
}

// IsHost reports whether text is an IP address or a name that DNS could hold.
func IsHost(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || domainName.MatchString(text)
}

// Query is what to ask DNS for.
type Query struct {
	Scheme string // empty if the text does not say
	Name   string
	Port   string // empty for SRV records, which have their own
}

// ParseQuery reads [scheme://]name:port, scheme://name or [scheme://]_service._tcp.name.
func ParseQuery(text string) (q Query, err error) {
	scheme, rest, explicit := strings.Cut(text, "://")
	if explicit {
		q.Scheme = scheme
	} else {
		rest, text = text, "http://"+text
	}
	hostPort, err := Of(text)
	if errors.Is(err, ErrPrivate) {
		return q, err
	}
	q.Name, q.Port, _ = net.SplitHostPort(hostPort)
	_, notIP := netip.ParseAddr(q.Name)
	switch service, hasPort := strings.HasPrefix(q.Name, "_"), strings.Contains(rest, ":"); {
	case err != nil || !IsHost(q.Name) || strings.Contains(rest, "/"):
		return q, errors.New(`must be a name and a port, such as "llama.internal:8000", or an SRV name, such as "_http._tcp.llama.internal"`)
	case notIP == nil:
		return q, errors.New("is an address, not a name; list it in backends")
	case service && hasPort:
		return q, errors.New("is an SRV name, whose records give the ports; remove the port")
	case service:
		q.Port = ""
		if !explicit && strings.HasPrefix(q.Name, "_https.") {
			q.Scheme = "https"
		}
	case !explicit && !hasPort:
		return q, errors.New(`needs the replicas' port, such as ":8000"`)
	}
	return q, nil
}
