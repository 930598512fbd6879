package usage

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// anyModel has the price of the models that have none of their own.
const anyModel = "*"

// Price is that of a million tokens of each kind. A cached token costs Cached in place of Prompt.
type Price struct{ Prompt, Cached, Output float64 }

// Prices are by model.
type Prices map[string]Price

// ParsePrices reads entries such as llama=0.5,0.05,1.5. It returns nil for none.
func ParsePrices(entries []string) (prices Prices, err error) {
	if len(entries) > 0 {
		prices = Prices{}
	}
	for _, entry := range entries {
		at := strings.LastIndexByte(entry, '=')
		model := strings.TrimSpace(entry[:max(at, 0)])
		price, err := parsePrice(entry[at+1:])
		if err != nil || model == "" {
			return nil, fmt.Errorf("%q must be MODEL=PROMPT,CACHED,OUTPUT, with the prices of a million tokens, such as llama=0.5,0.05,1.5", entry)
		}
		if _, twice := prices[model]; twice {
			return nil, fmt.Errorf("%q has two prices; keep one", model)
		}
		prices[model] = price
	}
	return prices, nil
}

func parsePrice(text string) (p Price, err error) {
	numbers := strings.Split(text, ",")
	if len(numbers) != 3 {
		return p, strconv.ErrSyntax
	}
	for i, into := range []*float64{&p.Prompt, &p.Cached, &p.Output} {
		*into, err = strconv.ParseFloat(strings.TrimSpace(numbers[i]), 64)
		if err != nil || !(*into >= 0) || math.IsInf(*into, 0) {
			return p, strconv.ErrSyntax
		}
	}
	return p, nil
}

// cost fails for a model that has tokens and no price, since a bill would silently lack them.
func (prices Prices) cost(model string, t Totals) (float64, error) {
	p, priced := prices[model]
	if !priced {
		p, priced = prices[anyModel]
	}
	if !priced && prices != nil && t.Prompt+t.Output > 0 {
		return 0, fmt.Errorf("the model %q has no price; give it one, or give %q one for all other models", model, anyModel)
	}
	return (float64(max(t.Prompt-t.Cached, 0))*p.Prompt + float64(t.Cached)*p.Cached + float64(t.Output)*p.Output) / 1e6, nil
}
