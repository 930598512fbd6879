package budget

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvrouter/kvrouter/internal/cluster"
)

func TestCountsAddUpInAnyOrderAcrossDaysAndMonths(t *testing.T) {
	random, now := rand.New(rand.NewPCG(1, 2)), time.Date(2030, 1, 29, 0, 0, 0, 0, time.UTC)
	ledgers, byPeriod := []*Ledger{New("a"), New("b"), New("c")}, map[string]int64{}
	var heard []cluster.Spend
	for range 300 {
		now = now.Add(time.Duration(random.IntN(60)) * time.Minute)
		l, tokens, day := ledgers[random.IntN(3)], random.Int64N(100), dayOf(now)
		l.Spend(now, "t", tokens)
		byPeriod[day] += tokens
		byPeriod[monthOf(day)] += tokens
		heard = append(heard, l.takeUnshared()...)
		random.Shuffle(len(heard), func(i, j int) { heard[i], heard[j] = heard[j], heard[i] })
		l = ledgers[random.IntN(3)]
		l.Merge(heard)
		if got, want := l.Spent(now, "t"), (Spent{byPeriod[day], byPeriod[monthOf(day)]}); got != want {
			t.Fatalf("at %v: got %v, want %v", now, got, want)
		}
	}
}

func TestAKilledGatewayHasSavedWhatItReadAndWhatItSpent(t *testing.T) {
	dir, logger := t.TempDir(), slog.New(slog.DiscardHandler)
	if err := os.CopyFS(dir, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		first, second := New("first"), New("second")
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go Open(first, dir, logger).Run(ctx)
		first.Spend(time.Now(), "search", 3)
		time.Sleep(time.Second)
		synctest.Wait()
		Open(second, dir, logger)
		if got := second.Spent(time.Now(), "search"); got != (Spent{123, 123}) {
			t.Errorf("got %v", got)
		}
		if files, _ := filepath.Glob(filepath.Join(dir, "*")); len(files) != 1 {
			t.Errorf("the folder has %v", files)
		}
	})
}
