//go:build browser

// Package browsertest drives Chromium or Chrome, from $CHROMIUM or else from PATH, for the tests of pages.
package browsertest

import (
	"cmp"
	"context"
	"os"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

// Open returns a tab that lasts until the test ends.
func Open(t *testing.T) context.Context {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.WSURLReadTimeout(time.Minute))
	if path := os.Getenv("CHROMIUM"); path != "" {
		options = append(options, chromedp.ExecPath(path))
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(t.Context()), 2*time.Minute)
	ctx, release := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(func() { closeTab(); release(); stop() })
	return ctx
}

// Emulate gives the tab a reader's colour scheme, light or dark, and the width of their screen.
func Emulate(tab context.Context, scheme string, width int64) error {
	theme := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
	_, err := chromedp.Call(tab, emulation.SetEmulatedMedia, theme)
	return cmp.Or(err, chromedp.Do(tab, chromedp.EmulateViewport(width, 900)))
}
