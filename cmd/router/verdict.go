package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/status"
)

// verdictFlags are the flags of 'router status' that judge one canary.
type verdictFlags struct {
	canary string
	wait   time.Duration
}

// judge prints a canary's comparison, once it has a verdict or the wait is over. The error's exit code gives the verdict.
func (f *verdictFlags) judge(ctx context.Context, admin *adminClient, out io.Writer, asJSON bool) error {
	for deadline := time.Now().Add(f.wait); ; {
		s, err := callAdmin[status.Status](ctx, admin, http.MethodGet, "/api/status")
		if err != nil {
			return err
		}
		c, err := findCanary(s.Canaries, f.canary)
		if err != nil {
			return usageError(err)
		}
		if left := time.Until(deadline); c.Verdict == status.Undecided && left > 0 && clock.Sleep(ctx, min(left, watchInterval)) == nil {
			continue
		}
		if asJSON {
			err = printJSON(out, c)
		} else {
			_, err = io.WriteString(out, c.Text())
		}
		switch {
		case err != nil, c.Verdict == status.Pass:
			return err
		case c.Verdict == status.Worse:
			return exitError{fmt.Errorf("%s is worse than the rest", f.canary), exitMissed}
		}
		return exitError{fmt.Errorf("%s has no verdict yet", f.canary), exitUndecided}
	}
}

// findCanary takes the name of a pool or a model. ALIAS/MODEL tells apart a model that is in several splits.
func findCanary(all []status.Canary, name string) (*status.Canary, error) {
	var names []string
	var found []*status.Canary
	for i, c := range all {
		full := strings.TrimPrefix(c.Alias+"/"+c.Name, "/")
		if full == name {
			return &all[i], nil
		}
		if c.Name == name {
			found = append(found, &all[i])
		}
		names = append(names, status.Printable(full))
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(all) == 0:
		return nil, fmt.Errorf("%q is no canary: no pool has a share or a mirror above 0%%, and no alias is split", name)
	}
	return nil, fmt.Errorf("%q does not name one canary; use one of: %s", name, strings.Join(names, ", "))
}
