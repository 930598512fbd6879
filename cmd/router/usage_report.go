package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/internal/usage"
)

var usageFormats = map[string]func(*usage.Report, io.Writer) error{
	"table": (*usage.Report).WriteTable, "csv": (*usage.Report).WriteCSV, "json": (*usage.Report).WriteJSON,
}

type usageFlags struct {
	dirs, by, prices     []string
	since, until, format string
}

func usageCommand() *cobra.Command {
	var f usageFlags
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Sum the requests and tokens that gateways have recorded",
		Long: `Sum the requests and tokens that gateways have recorded in their usage.dir.

Folders are searched at any depth, and a copy of a file counts once. Dates are in UTC.`,
		Example: `  router usage --dir /var/lib/kvrouter --since 7d
  router usage --dir gateway-1 --dir gateway-2 --by tenant --since 2030-01 --until 2030-02 \
    --price llama=0.5,0.05,1.5 --format csv`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			write := usageFormats[strings.ToLower(f.format)]
			if write == nil {
				return usageError(fmt.Errorf("--format is %q; use table, csv or json", f.format))
			}
			query, err := f.query(time.Now())
			if err != nil {
				return usageError(err)
			}
			report, err := usage.Sum(cmd.Context(), query)
			if err != nil {
				return err
			}
			for _, d := range report.Damaged {
				fmt.Fprintf(cmd.ErrOrStderr(), "router: %s:%d is torn or no record; lines skipped in this file: %d\n", d.Path, d.First, d.Lines)
			}
			for _, model := range report.UnusedPrices {
				fmt.Fprintf(cmd.ErrOrStderr(), "router: --price names the model %q, which no summed record has\n", model)
			}
			return write(report, cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.dirs, "dir", nil, "a gateway's usage.dir, or a `FOLDER` of copies; repeat it for each")
	flags.StringSliceVar(&f.by, "by", []string{"tenant", "model"}, "`KEYS` of the rows, of: "+strings.Join(usage.Keys(), ", "))
	flags.StringVar(&f.since, "since", "", "only requests that ended from this `TIME` on: 2030-01, 2030-01-31, 2030-01-31T12:00:00Z, or an age such as 7d")
	flags.StringVar(&f.until, "until", "", "only requests that ended before this `TIME`")
	flags.StringArrayVar(&f.prices, "price", nil, "`MODEL=PROMPT,CACHED,OUTPUT`, the prices of a million tokens; repeat it for each model, or name *")
	flags.StringVar(&f.format, "format", "table", "`FORMAT` of the output: table, csv or json")
	refuseRepeats(flags)
	return cmd
}

func (f *usageFlags) query(now time.Time) (q usage.Query, err error) {
	q.Dirs = f.dirs
	if len(q.Dirs) == 0 {
		return q, errors.New("--dir is missing; give the folder that usage.dir names")
	}
	for _, key := range f.by {
		key = strings.ToLower(strings.TrimSpace(key))
		if !slices.Contains(usage.Keys(), key) || slices.Contains(q.By, key) {
			return q, fmt.Errorf("--by has %q; use any of these, once: %s", key, strings.Join(usage.Keys(), ", "))
		}
		q.By = append(q.By, key)
	}
	q.Since, err = parseMoment("--since", f.since, now)
	if err != nil {
		return q, err
	}
	q.Until, err = parseMoment("--until", f.until, now)
	if err != nil {
		return q, err
	}
	if !q.Until.IsZero() && !q.Until.After(q.Since) {
		return q, errors.New("--until must be later than --since; it is the first moment that is left out")
	}
	q.Prices, err = usage.ParsePrices(f.prices)
	if err != nil {
		return q, fmt.Errorf("--price %w", err)
	}
	return q, nil
}

// parseMoment reads a date, a time or an age. It returns zero for no text.
func parseMoment(flag, text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{"2006-01", time.DateOnly, time.RFC3339, "2006-01-02T15:04:05", time.DateTime} {
		if at, err := time.Parse(layout, text); err == nil {
			return at, nil
		}
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return now.AddDate(0, 0, -int(days)), nil
	}
	if age, err := time.ParseDuration(text); err == nil && age > 0 {
		return now.Add(-age), nil
	}
	return time.Time{}, fmt.Errorf("%s is %q; use a date such as 2030-01-31, a time such as 2030-01-31T12:00:00Z, or an age such as 7d", flag, text)
}
