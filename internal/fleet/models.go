package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

func parseModels(page []byte) ([]Model, error) {
	var list struct {
		Data []json.RawMessage `json:"data"`
	}
	if err := json.Unmarshal(page, &list); err != nil {
		return nil, fmt.Errorf("not a list of models: %w", err)
	}
	if list.Data == nil {
		return nil, errors.New(`not a list of models: it has no "data"`)
	}
	models, limits := make([]Model, 0, len(list.Data)), make(map[string]int, len(list.Data))
	smallest := 0
	for _, raw := range list.Data {
		var card struct {
			ID          string `json:"id"`
			Parent      string `json:"parent"`
			MaxModelLen int    `json:"max_model_len"`
		}
		_ = json.Unmarshal(raw, &card) // a field of another type stays unknown
		if _, twice := limits[card.ID]; twice || card.ID == "" {
			continue
		}
		limit := max(card.MaxModelLen, 0)
		if limit > 0 && (smallest == 0 || limit < smallest) {
			smallest = limit
		}
		limits[card.ID] = limit
		models = append(models, Model{ID: card.ID, Parent: card.Parent, MaxModelLen: limit, Card: raw})
	}
	for i, model := range models {
		if model.MaxModelLen == 0 && model.Parent != "" {
			// An adapter may name its base by a path that is not among the served names.
			models[i].MaxModelLen = limits[model.Parent]
			if models[i].MaxModelLen == 0 {
				models[i].MaxModelLen = smallest
			}
		}
	}
	return models, nil
}

// sameModels ignores the cards, in which vLLM puts the time of the request.
func sameModels(a, b []Model) bool {
	return slices.EqualFunc(a, b, func(a, b Model) bool {
		return a.ID == b.ID && a.Parent == b.Parent && a.MaxModelLen == b.MaxModelLen
	})
}
