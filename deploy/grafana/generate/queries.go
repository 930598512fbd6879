package main

import (
	"fmt"
	"strings"
)

// A metric is a name with the label matchers that the dashboard's variables give it.
type metric struct{ name, matchers string }

func ofGateway(name string) metric { return metric{name, `job="$job"`} }
func ofPool(name string) metric    { return ofGateway(name).where(`pool=~"$pool"`) }
func ofRequest(name string) metric { return ofPool(name).where(`gen_ai_request_model=~"$model"`) }

func (m metric) where(matcher string) metric { return metric{m.name, m.matchers + ", " + matcher} }
func (m metric) part(suffix string) metric   { return metric{m.name + "_" + suffix, m.matchers} }
func (m metric) String() string              { return m.name + "{" + m.matchers + "}" }

// query is PromQL whose series are told apart by some labels.
type query struct {
	expr      string
	by        []string
	name      string // leads the legend
	exemplars bool
}

func (q query) named(name string) query {
	q.name = name
	return q
}

func (q query) over(whole query) query {
	q.expr += " / " + whole.expr
	return q
}

func (q query) legend() string {
	words := []string{q.name}
	for _, label := range q.by {
		words = append(words, "{{"+label+"}}")
	}
	return strings.TrimSpace(strings.Join(words, " "))
}

func aggregate(operator, inner string, by []string) query {
	if len(by) > 0 {
		operator += " by (" + strings.Join(by, ", ") + ") "
	}
	return query{expr: operator + "(" + inner + ")", by: by}
}

func (m metric) sum(by ...string) query { return aggregate("sum", m.String(), by) }
func (m metric) avg(by ...string) query { return aggregate("avg", m.String(), by) }

// max suits what every gateway reports of the same replica.
func (m metric) max(by ...string) query { return aggregate("max", m.String(), by) }

func (m metric) rates() string { return "rate(" + m.String() + "[$__rate_interval])" }

func (m metric) rate(by ...string) query { return aggregate("sum", m.rates(), by) }

func (m metric) mean(by ...string) query {
	return m.part("sum").rate(by...).over(m.part("count").rate(by...))
}

func (m metric) percentile(p int, by ...string) query {
	buckets := m.part("bucket").rate(append([]string{"le"}, by...)...)
	return query{expr: fmt.Sprintf("histogram_quantile(%g, %s)", float64(p)/100, buckets.expr), by: by, name: fmt.Sprint("p", p), exemplars: true}
}
