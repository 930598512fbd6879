//go:build servers

package helm_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/kvrouter/kvrouter/config"
)

const (
	release, namespace = "llm", "prod"
	routerName         = "llm-kvrouter"
	example            = "--values=example.yaml"
	tenantKey          = "search-key"
	adminToken         = "admin-token"
)

// object is a manifest, with the fields that the tests read.
type object struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct{ Name, Namespace string }
	Data       map[string]string
	Spec       struct {
		Groups   []struct{ Name string }
		Template struct{ Spec yaml.MapSlice }
	}

	text string
}

func parseObjects(manifests string) (all []object) {
	for text := range strings.SplitSeq(manifests, "\n---\n") {
		o := object{text: text}
		must(0, yaml.Unmarshal([]byte(text), &o))
		if o.Kind != "" {
			all = append(all, o)
		}
	}
	return all
}

func (o object) path() string {
	root := "/api"
	if strings.Contains(o.APIVersion, "/") {
		root = "/apis"
	}
	scope := ""
	if o.Metadata.Namespace != "" {
		scope = "namespaces/" + o.Metadata.Namespace
	}
	return path.Join(root, o.APIVersion, scope, strings.ToLower(o.Kind)+"s", o.Metadata.Name)
}

func (o object) podSpec() []byte {
	return must(yaml.MarshalWithOptions(o.Spec.Template.Spec, yaml.JSON()))
}

func helm(verb string, flags ...string) (string, error) {
	var complaints bytes.Buffer
	cmd := exec.Command("helm", append([]string{verb, release, "kvrouter", "--namespace=" + namespace}, flags...)...)
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("helm %s: %w\n%s", verb, err, &complaints)
	}
	return string(out), nil
}

type chart []object

func render(flags ...string) chart { return parseObjects(must(helm("template", flags...))) }

func (c chart) find(kind, name string) object {
	i := slices.IndexFunc(c, func(o object) bool { return o.Kind == kind && o.Metadata.Name == name })
	if i < 0 {
		panic("the chart has no " + kind + " named " + name)
	}
	return c[i]
}

// routerPod is what the tests read of the router's pods.
type routerPod struct {
	TerminationGracePeriodSeconds int
	Containers                    []struct {
		Env       []struct{ Name string }
		Lifecycle struct {
			PreStop struct{ Sleep struct{ Seconds int } }
		}
		ReadinessProbe struct{ HTTPGet struct{ Path string } }
	}
}

func (c chart) pod() (pod routerPod) {
	must(0, json.Unmarshal(c.find("Deployment", routerName).podSpec(), &pod))
	return pod
}

// settings loads the configuration with only the variables that the pod has.
func (c chart) settings() config.Config {
	secrets := map[string]string{"SEARCH_KEY": tenantKey, "ADMIN_TOKEN": adminToken, "VALKEY_URL": "redis://valkey.test:6379"}
	return must(config.Parse("router.yaml", []byte(c.find("ConfigMap", routerName).Data["router.yaml"]), config.Overrides{
		LookupEnv: func(name string) (string, bool) {
			return secrets[name], slices.Contains(c.pod().Containers[0].Env, struct{ Name string }{name})
		},
	}))
}

func TestTheConfigurationLoads(t *testing.T) {
	if s := render().settings(); len(s.Pools) != 1 || s.Pools[0].Kubernetes.Service != "vllm" || s.Admin.Token != "" {
		t.Errorf("the defaults give %+v", s)
	}
	s := render(example).settings()
	if len(s.Pools) != 3 || s.Pools[2].Precision != config.FP8 || s.Admin.Token != adminToken || s.Cluster.Valkey == "" || s.Tenants[0].TokensPerMinute != 2e6 {
		t.Errorf("the example gives %+v", s)
	}
}

func TestTerminationOutlastsTheDrain(t *testing.T) {
	c := render("--set=drainSeconds=3600")
	pod, drain := c.pod(), c.settings().Timeouts.Drain
	sleep := pod.Containers[0].Lifecycle.PreStop.Sleep.Seconds
	if drain != time.Hour || sleep == 0 || pod.TerminationGracePeriodSeconds <= sleep+3600 {
		t.Errorf("the drain is %v, in the pod %+v", drain, pod)
	}
}

func TestARouterThatWakesPoolsIsReadyWithoutThem(t *testing.T) {
	for minimum, want := range []string{"/healthz", "/readyz"} {
		pod := render(example, fmt.Sprint("--set=vllm.pools.fp8.autoscaling.minReplicas=", minimum)).pod()
		if got := pod.Containers[0].ReadinessProbe.HTTPGet.Path; got != want {
			t.Errorf("with at least %d replicas, readiness is %s", minimum, got)
		}
	}
}

func TestNewSettingsRestartNoPod(t *testing.T) {
	before, after := render(), render("--set=config.routing.policy=round-robin")
	if after.settings().Routing.Policy != "round-robin" || before.find("Deployment", routerName).text != after.find("Deployment", routerName).text {
		t.Error("the policy was not set, or it changed the Deployment")
	}
}

func TestOnlyKubernetesPoolsGetRights(t *testing.T) {
	for pool, want := range map[string]int{`{"dns":"a:1"}`: 0, `{"kubernetes":"a"}`: 1, `{"kubernetes":{"service":"a","kubeconfig":"/k"}}`: 0} {
		c := render("--set-json=config.pools=[" + pool + "]")
		if roles := len(slices.DeleteFunc(c, func(o object) bool { return o.Kind != "Role" })); roles != want {
			t.Errorf("%s gets %d roles", pool, roles)
		}
	}
}

// With "auto", vLLM would give the BF16 pool an FP8 cache if the checkpoint asks for one.
func TestEachPoolNamesItsKVCacheType(t *testing.T) {
	manifests := must(helm("template", example))
	for _, dtype := range []string{"bfloat16", "fp8"} {
		if n := strings.Count(manifests, `"--kv-cache-dtype=`+dtype+`"`); n != 1 {
			t.Errorf("%d pools have a KV cache in %s", n, dtype)
		}
	}
}

func TestDashboardsAndRulesAreShipped(t *testing.T) {
	c := render(example)
	boards, files := c.find("ConfigMap", routerName+"-dashboards").Data, must(filepath.Glob("../grafana/dashboards/*.json"))
	for _, file := range files {
		var board struct{ Panels []json.RawMessage }
		if err := json.Unmarshal([]byte(boards["kvrouter-"+filepath.Base(file)]), &board); err != nil || len(board.Panels) == 0 {
			t.Errorf("%s has no panel: %v", file, err)
		}
	}
	if len(files) == 0 || len(c.find("PrometheusRule", routerName).Spec.Groups) == 0 {
		t.Error("there is no dashboard, or no rule")
	}
}

func TestWrongValuesAreRefused(t *testing.T) {
	for value, word := range map[string]string{
		"replicas=3": "replicas", "drainSeconds=10m": "drainSeconds", "config.timeouts.drain=1h": "drain", "config.listen=:9000": "listen",
		"vllm.pools.fp8.enabled=true": "vllm.model",
	} {
		if _, err := helm("template", "--set="+value); err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("%s: %v", value, err)
		}
	}
}
