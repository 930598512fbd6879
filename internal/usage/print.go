package usage

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/status"
)

func (r *Report) columns() []string {
	names := slices.Concat(r.By, []string{"requests", "prompt_tokens", "cached_tokens", "output_tokens", "estimated_requests"})
	if r.Priced {
		names = append(names, "cost")
	}
	return names
}

// cells returns a row's columns. The function shows each text.
func (r *Report) cells(row Row, show func(string) string) (cells []string) {
	for _, value := range row.Values {
		cells = append(cells, show(value))
	}
	for _, n := range []int64{row.Requests, row.Prompt, row.Cached, row.Output, row.Estimated} {
		cells = append(cells, strconv.FormatInt(n, 10))
	}
	if r.Priced {
		cells = append(cells, strconv.FormatFloat(row.Cost, 'f', 6, 64))
	}
	return cells
}

// WriteTable lays out the report for a terminal, with a total below several rows.
func (r *Report) WriteTable(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.ToUpper(strings.ReplaceAll(strings.Join(r.columns(), "\t"), "_", " ")))
	total := Row{Values: make([]string, len(r.By))}
	for _, row := range r.Rows {
		total.add(row.Totals)
		total.Cost += row.Cost
		fmt.Fprintln(table, strings.Join(r.cells(row, func(text string) string { return cmp.Or(status.Printable(text), "-") }), "\t"))
	}
	if len(r.Rows) > 1 {
		total.Values[0] = "Total"
		fmt.Fprintln(table, strings.Join(r.cells(total, status.Printable), "\t"))
	}
	return table.Flush()
}

// WriteCSV writes the report for a spreadsheet.
func (r *Report) WriteCSV(out io.Writer) error {
	w := csv.NewWriter(out)
	_ = w.Write(r.columns()) // The writer keeps its first error.
	for _, row := range r.Rows {
		_ = w.Write(r.cells(row, inert))
	}
	w.Flush()
	return w.Error()
}

// inert puts an apostrophe before text that a spreadsheet would take for a formula.
// It does so after a semicolon too, where a spreadsheet in some locales begins a new cell.
func inert(text string) string {
	parts := strings.Split(status.Printable(text), ";")
	for i, part := range parts {
		if strings.IndexAny(strings.TrimLeft(part, ` "`), "=+-@") == 0 {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}

// WriteJSON writes an array with an object for each row.
func (r *Report) WriteJSON(out io.Writer) error {
	w, columns := bufio.NewWriter(out), r.columns()
	fmt.Fprint(w, "[")
	for i, row := range r.Rows {
		members := r.cells(row, func(text string) string { return string(jsonscan.Quote(text)) })
		for j, name := range columns {
			members[j] = `"` + name + `": ` + members[j]
		}
		if i > 0 {
			fmt.Fprint(w, ",")
		}
		fmt.Fprintf(w, "\n  {%s}", strings.Join(members, ", "))
	}
	fmt.Fprint(w, "\n]\n")
	return w.Flush()
}
