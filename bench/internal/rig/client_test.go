package rig

import (
	"strings"
	"testing"
	"time"
)

func TestOnlyAWholeStreamPasses(t *testing.T) {
	const token = `data: {"id":"a","choices":[{"delta":{"content":"x"}}]}` + "\n\n"
	for stream, complaint := range map[string]string{
		": hello\n\n" + token + "data: [DONE]\n\n": "",
		token: "without [DONE]",
		token + `data: {"error": {"code": 500}}` + "\n\ndata: [DONE]\n\n": "error event",
		"data: [DONE]\n\n" + token:                                        "follows [DONE]",
		token[:30]:                                                        "unexpected end",
	} {
		r := reader{onText: func(string, time.Time) {}}
		if err := r.stream(strings.NewReader(stream)); (err == nil) != (complaint == "") || err != nil && !strings.Contains(err.Error(), complaint) {
			t.Errorf("%q: %v", stream, err)
		}
	}
}

func TestPercentilesAreInterpolated(t *testing.T) {
	if median, top := Percentile([]float64{4, 1, 2, 3}, 0.5), Percentile([]float64{4, 1}, 1); median != 2.5 || top != 4 {
		t.Errorf("median %v, top %v", median, top)
	}
}
