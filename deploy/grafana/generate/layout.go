package main

import (
	"encoding/json"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

const (
	tag       = "kvrouter"
	gridWidth = 24
)

type board struct {
	name, title string
	rows        [][]panel // each row's panels share its width
}

type panel struct {
	title, unit, help string
	queries           []query
	single            bool // the latest value, not a chart
}

func chart(title, unit, help string, queries ...query) panel {
	return panel{title: title, unit: unit, help: help, queries: queries}
}

func figure(title, unit, help string, q query) panel {
	return panel{title: title, unit: unit, help: help, queries: []query{q}, single: true}
}

func source() common.DataSourceRef {
	return common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}
}

func variable(name, title string, from metric, label string) *dashboard.QueryVariableBuilder {
	return dashboard.NewQueryVariableBuilder(name).Label(title).Datasource(source()).
		Query(dashboard.StringOrMap{String: new("label_values(" + from.String() + ", " + label + ")")}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc)
}

func (b board) json() ([]byte, error) {
	// A gateway without requests has pools, and a benchmark has only requests.
	either := metric{matchers: `__name__=~"router_requests_total|router_pool_demand"`}
	all := dashboard.VariableOption{Text: dashboard.StringOrArrayOfString{String: new("All")}, Value: dashboard.StringOrArrayOfString{String: new("$__all")}}
	several := func(v *dashboard.QueryVariableBuilder) *dashboard.QueryVariableBuilder {
		return v.Multi(true).IncludeAll(true).AllValue(".*").Current(all)
	}
	page := dashboard.NewDashboardBuilder("kvrouter: "+b.title). //nolint:staticcheck // Every Grafana reads this schema; only the newest read its successor.
									Uid(tag+"-"+b.name).Tags([]string{tag}).Time("now-1h", "now").Refresh("30s").Tooltip(dashboard.DashboardCursorSyncCrosshair).
									Link(dashboard.NewDashboardLinkBuilder(tag).Type(dashboard.DashboardLinkTypeDashboards).Tags([]string{tag}).IncludeVars(true).KeepTime(true)).
									WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
									WithVariable(variable("job", "Job", either, "job")).
									WithVariable(several(variable("model", "Model", ofGateway("router_requests_total"), "gen_ai_request_model"))).
									WithVariable(several(variable("pool", "Pool", either.where(`job="$job"`), "pool")))
	id := uint32(0)
	for _, row := range b.rows {
		for _, p := range row {
			id++
			page.WithPanel(p.build(id, uint32(gridWidth/len(row))))
		}
	}
	built, err := page.Build()
	if err != nil {
		return nil, err
	}
	text, err := json.MarshalIndent(built, "", "  ")
	return append(text, '\n'), err
}

func (p panel) build(id, width uint32) cog.Builder[dashboard.Panel] {
	target := func(i int) *prometheus.DataqueryBuilder {
		return prometheus.NewDataqueryBuilder().RefId(string(rune('A' + i))).Expr(p.queries[i].expr).LegendFormat(p.queries[i].legend())
	}
	if p.single {
		return stat.NewPanelBuilder().Id(id).Title(p.title).Description(p.help).Unit(p.unit).Span(width).Height(4).Datasource(source()).
			ColorMode(common.BigValueColorModeNone).ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"})).
			WithTarget(target(0).Instant())
	}
	built := timeseries.NewPanelBuilder().Id(id).Title(p.title).Description(p.help).Unit(p.unit).Span(width).Height(8).Datasource(source()).
		Min(0).FillOpacity(8).Tooltip(common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeMulti).Sort(common.SortOrderDescending)).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom))
	for i, q := range p.queries {
		built.WithTarget(target(i).Range().Exemplar(q.exemplars))
	}
	return built
}
