package discovery

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kvrouter/kvrouter/config"
)

const (
	apiTimeout    = 15 * time.Second // to list the slices and open the watch
	watchDuration = 5 * time.Minute  // after which they are listed again

	shortestPause, longestPause = 500 * time.Millisecond, 4 * time.Second
)

// kubernetes follows a Service's EndpointSlices. It needs list and watch on them, in one namespace.
//
// client-go supplies credentials, their rotation and a transport that notices a dead connection. Its typed clients and
// k8s.io/api are left out: for the few fields that are read, they would be most of the time that a build takes.
type kubernetes struct {
	config.Kubernetes
	logger *slog.Logger
}

// Run begins with a fresh list whenever a watch ends, so there is no history that could be lost.
func (k kubernetes) Run(ctx context.Context, report func([]Endpoint, error)) {
	ctx = logr.NewContextWithSlogLogger(ctx, k.logger)
	repeat(ctx, func() error {
		err := k.follow(ctx, report)
		if err != nil {
			report(nil, err)
		}
		return err
	})
}

// repeat calls session until ctx ends, with longer pauses while sessions are short. A server in trouble may accept a watch and end it at once.
// No pause is shorter than the server asks for.
func repeat(ctx context.Context, session func() error) {
	for wait := shortestPause; ; {
		began := time.Now()
		refusal, _ := errors.AsType[apiError](session())
		wait = min(2*wait, longestPause)
		if time.Since(began) > apiTimeout+longestPause {
			wait = shortestPause
		}
		if !pause(ctx, max(wait, refusal.retryAfter)+rand.N(wait)) {
			return
		}
	}
}

// follow reports a list and its changes. The end of the watch is no error: the next list shows whether the server is there.
func (k kubernetes) follow(ctx context.Context, report func([]Endpoint, error)) error {
	api, err := k.connect()
	if err != nil {
		return setupError{err}
	}
	ctx, cancel := context.WithTimeout(ctx, watchDuration)
	defer cancel()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	slow := time.AfterFunc(apiTimeout, func() { giveUp(fmt.Errorf("no answer in %v", apiTimeout)) })
	defer slow.Stop()

	known, version, err := api.list(ctx)
	if err != nil {
		return err
	}
	// The watch opens before the list is reported, or a role that may only list would fail and recover by turns.
	changes, err := api.get(ctx, url.Values{"watch": {"true"}, "resourceVersion": {version}})
	if err != nil {
		return err
	}
	defer changes.Close()
	slow.Stop()
	for events := json.NewDecoder(changes); ; {
		report(endpointsOf(known, api.service))
		var event struct {
			Type   string
			Object struct {
				endpointSlice
				apiStatus // of an ERROR
			}
		}
		if events.Decode(&event) != nil {
			return nil
		}
		switch event.Type {
		case "ADDED", "MODIFIED":
			known[event.Object.Metadata.Name] = event.Object.endpointSlice
		case "DELETED":
			delete(known, event.Object.Metadata.Name)
		default: // an error, such as a version that is too old
			if status := event.Object.apiStatus; status.Details.RetryAfterSeconds > 0 {
				return status.asError("")
			}
			return nil
		}
	}
}

// sliceAPI reads one Service's EndpointSlices.
type sliceAPI struct {
	client  *http.Client
	url     *url.URL
	service config.Kubernetes // with its namespace
}

// connect takes the credentials from the pool's kubeconfig, else the pod's service account, else where kubectl finds them.
func (k kubernetes) connect() (api sliceAPI, err error) {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: k.Kubeconfig} // without any file, the service account is used
	if k.Kubeconfig == "" {
		if _, outside := rest.InClusterConfig(); outside != nil {
			rules.Precedence = clientcmd.NewDefaultClientConfigLoadingRules().Precedence
		}
	}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, new(clientcmd.ConfigOverrides))
	settings, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return api, errors.New("there is neither a pod's service account nor a kubeconfig; set KUBECONFIG or the pool's kubernetes.kubeconfig")
	} else if err != nil {
		return api, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	own, _, err := loader.Namespace()
	if err != nil {
		return api, err
	}
	api.service = k.Kubernetes
	api.service.Namespace = cmp.Or(k.Namespace, own)
	server, _, err := rest.DefaultServerUrlFor(settings)
	if err != nil {
		return api, err
	}
	api.url = server.JoinPath("/apis/discovery.k8s.io/v1/namespaces", api.service.Namespace, "endpointslices")
	settings.UserAgent = "kvrouter"
	api.client, err = rest.HTTPClientFor(settings)
	return api, err
}

func (api sliceAPI) list(ctx context.Context) (byName map[string]endpointSlice, version string, err error) {
	body, err := api.get(ctx, url.Values{})
	if err != nil {
		return nil, "", err
	}
	defer body.Close()
	var list struct {
		Metadata struct{ ResourceVersion string }
		Items    []endpointSlice
	}
	if err := json.NewDecoder(body).Decode(&list); err != nil {
		return nil, "", fmt.Errorf("cannot read the list of EndpointSlices: %w", err)
	}
	if list.Metadata.ResourceVersion == "" {
		return nil, "", errors.New("the answer is not a list of EndpointSlices")
	}
	byName = map[string]endpointSlice{}
	for _, slice := range list.Items {
		byName[slice.Metadata.Name] = slice
	}
	return byName, list.Metadata.ResourceVersion, nil
}

func (api sliceAPI) get(ctx context.Context, query url.Values) (io.ReadCloser, error) {
	query.Set("labelSelector", "kubernetes.io/service-name="+api.service.Service)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, api.url.String()+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	response, err := api.client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the API server at %s: %w", api.url.Host, cmp.Or(context.Cause(ctx), errors.Unwrap(err)))
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	var status apiStatus
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(&status) // a proxy's page has none
	status.Code = response.StatusCode
	return nil, status.asError(response.Header.Get("Retry-After"))
}
