package replica

import (
	"encoding/json"
	"net"
	"net/http"
	"strconv"
)

// Fleet is replicas that differ only in precision.
type Fleet []*Replica

// StartFleet starts bf16 replicas and then fp8 ones, on consecutive ports from firstPort, or on any if that is 0.
func StartFleet(host string, firstPort, bf16, fp8 int, options Options) (Fleet, error) {
	var fleet Fleet
	for i := range bf16 + fp8 {
		port := 0
		if firstPort != 0 {
			port = firstPort + i
		}
		options.FP8 = i >= bf16
		r, err := Start(net.JoinHostPort(host, strconv.Itoa(port)), options)
		if err != nil {
			fleet.Close()
			return nil, err
		}
		fleet = append(fleet, r)
	}
	return fleet, nil
}

// URLs returns the replicas' base URLs.
func (f Fleet) URLs() []string {
	urls := make([]string, len(f))
	for i, r := range f {
		urls[i] = r.URL()
	}
	return urls
}

// Close stops every replica.
func (f Fleet) Close() {
	for _, r := range f {
		r.Close()
	}
}

// Control returns the routes that list the replicas and inject faults. They need a port of their own, which no crash closes.
func (f Fleet) Control() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /replicas", func(w http.ResponseWriter, _ *http.Request) {
		rows := make([]row, len(f))
		for i := range f {
			rows[i] = f.row(i)
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(rows)
	})
	mux.HandleFunc("POST /replicas/{index}/{action}", f.act)
	return http.NewCrossOriginProtection().Handler(mux)
}

type row struct {
	Index     int    `json:"index"`
	URL       string `json:"url"`
	Precision string `json:"precision"`
	State     State  `json:"state"`
	Requests  int    `json:"requests"`
	Crashes   int    `json:"crashes"`
}

func (f Fleet) row(i int) row {
	s := f[i].Status()
	return row{i, f[i].URL(), f[i].Precision(), s.State, s.Requests, s.Crashes}
}

func (f Fleet) act(w http.ResponseWriter, req *http.Request) {
	i, err := strconv.Atoi(req.PathValue("index"))
	if err != nil || i < 0 || i >= len(f) {
		http.Error(w, "the replicas are numbered 0 to "+strconv.Itoa(len(f)-1), http.StatusNotFound)
		return
	}
	switch r := f[i]; req.PathValue("action") {
	case "crash":
		r.Crash()
	case "fail":
		r.Fail()
	case "hang":
		r.Hang()
	case "pause":
		r.Pause()
	case "sleep":
		r.Sleep()
	case "freeze":
		r.Freeze()
	case "drop-events":
		r.DropEvents(droppedBatches)
	case "heal":
		r.Heal()
	case "slow":
		factor, err := strconv.ParseFloat(req.FormValue("factor"), 64)
		if err != nil || !(factor >= 1 && factor <= 1000) {
			http.Error(w, "slow needs a factor from 1 to 1000, as in slow?factor=4", http.StatusBadRequest)
			return
		}
		r.Slow(factor)
	case "restart":
		if err := r.Restart(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
	default:
		http.Error(w, "the actions are crash, fail, hang, pause, sleep, freeze, slow, drop-events, heal and restart", http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(f.row(i))
}
