package report

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
)

// Table is rows of text under column names. An empty cell is unknown.
type Table struct {
	Title   string
	Columns []string
	Rows    [][]string

	tones map[int]Tone // by row
}

// Tone is the colour of a verdict in HTML. The verdict's words say the same.
type Tone string

// The tones.
const (
	Plain  Tone = ""
	Good   Tone = "good"
	Unsure Tone = "unsure"
	Bad    Tone = "bad"
)

// Add appends a row.
func (t *Table) Add(tone Tone, cells ...string) {
	if t.tones == nil {
		t.tones = map[int]Tone{}
	}
	t.tones[len(t.Rows)] = tone
	t.Rows = append(t.Rows, cells)
}

// Tone returns that of a row.
func (t Table) Tone(row int) Tone { return t.tones[row] }

// Number formats a figure for a cell, with four significant digits or all that come before the point. NaN is empty.
func Number(value float64) string {
	switch {
	case math.IsNaN(value):
		return ""
	case math.Abs(value) >= 1000 || value == math.Trunc(value):
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'f', 3-int(math.Floor(math.Log10(math.Abs(value)))), 64)
}

// cells returns the column names and the rows, with each cell made safe by escape.
func (t Table) cells(escape func(string) string) [][]string {
	rows := slices.Concat([][]string{t.Columns}, t.Rows)
	for i, row := range rows {
		rows[i] = make([]string, len(row))
		for j, cell := range row {
			rows[i][j] = escape(oneLine(cell))
		}
	}
	return rows
}

func oneLine(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsControl(c) {
			return ' '
		}
		return c
	}, text)
}

// WriteText writes the table for a terminal.
func (t Table) WriteText(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range t.cells(func(cell string) string { return cmp.Or(cell, "-") }) {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

func (t Table) writeCSV(w io.Writer) error {
	return csv.NewWriter(w).WriteAll(t.cells(func(cell string) string {
		if _, err := strconv.ParseFloat(cell, 64); err != nil && strings.IndexAny(strings.TrimSpace(cell), "=+-@") == 0 {
			return "'" + cell // or a spreadsheet would run it as a formula
		}
		return cell
	}))
}

func (t Table) writeMarkdown(w io.Writer) error {
	var text strings.Builder
	for i, row := range t.cells(escapeMarkdown) {
		if fmt.Fprintf(&text, "| %s |\n", strings.Join(row, " | ")); i == 0 {
			fmt.Fprintf(&text, "|%s\n", strings.Repeat("---|", len(row)))
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func escapeMarkdown(text string) string {
	var escaped strings.Builder
	for _, c := range oneLine(text) {
		if strings.ContainsRune("\\`*_[]<>|&~#", c) {
			escaped.WriteByte('\\')
		}
		escaped.WriteRune(c)
	}
	return escaped.String()
}
