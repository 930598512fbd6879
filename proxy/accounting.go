package proxy

import (
	"context"
	"crypto/rand"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/budget"
	"github.com/kvrouter/kvrouter/internal/usage"
)

// newOrigin returns an id for this process, under which it keeps usage records and counts what tenants spend.
func newOrigin() string { return rand.Text()[:12] }

// startAccounting opens usage.dir, and saves and shares what is used until stopAccounting.
func (g *Gateway) startAccounting(settings config.Usage) (err error) {
	var ctx context.Context
	ctx, g.stopAccounting = context.WithCancel(context.Background())
	if g.cluster != nil {
		g.accounting.Go(func() { g.ledger.Share(ctx, g.cluster) })
	}
	if settings.Dir == "" {
		return nil
	}
	g.recorder.Usage, err = usage.Open(settings, g.ledger.Origin(), g.logger)
	if err != nil {
		return err
	}
	store := budget.Open(g.ledger, settings.Dir, g.logger)
	g.accounting.Go(func() { g.recorder.Usage.Run(ctx) })
	g.accounting.Go(func() { store.Run(ctx) })
	return nil
}
