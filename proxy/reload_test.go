package proxy_test

import (
	"reflect"
	"testing"

	"github.com/kvrouter/kvrouter/config"
	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/proxy"
)

func TestAnEditedConfigReloadsAsAChange(t *testing.T) {
	const settings = `pools: [{name: main, backends: ["http://r0:8000"]}]`
	run(t, settings, equal(2, vllm.Config{}), func(g *rig) {
		cfg := g.settings(settings)
		same(g, "the first reload's error", g.gateway.Reload(cfg), nil)
		cfg.Pools[0].Backends[0] = g.replicas[1].URL
		same(g, "the second reload's error", g.gateway.Reload(cfg), nil)
		g.must(chat("hello", 5))
		same(g, "requests at the new replica", g.shares()[1], 1)
	})
}

// Every slice and map is filled, so a field that is added to Config and not to clone fails here.
func TestReloadKeepsNothingThatTheCallerCanEdit(t *testing.T) {
	var cfg config.Config
	fill(reflect.ValueOf(&cfg).Elem())
	mustShareNothing(t, "Config", reflect.ValueOf(cfg), reflect.ValueOf(proxy.Clone(cfg)))
}

func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			if field.CanSet() {
				fill(field)
			}
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Map:
		value := reflect.New(v.Type().Elem()).Elem()
		fill(value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.Zero(v.Type().Key()), value)
	}
}

func mustShareNothing(t *testing.T, path string, a, b reflect.Value) {
	t.Helper()
	kind := a.Kind()
	if (kind == reflect.Slice || kind == reflect.Map || kind == reflect.Pointer) && !a.IsNil() && a.Pointer() == b.Pointer() {
		t.Errorf("%s is shared", path)
		return
	}
	switch kind {
	case reflect.Struct:
		for i := range a.NumField() {
			if field := a.Type().Field(i); field.IsExported() {
				mustShareNothing(t, path+"."+field.Name, a.Field(i), b.Field(i))
			}
		}
	case reflect.Pointer:
		mustShareNothing(t, path, a.Elem(), b.Elem())
	case reflect.Slice:
		mustShareNothing(t, path, a.Index(0), b.Index(0))
	case reflect.Map:
		key := a.MapKeys()[0]
		mustShareNothing(t, path, a.MapIndex(key), b.MapIndex(key))
	}
}
