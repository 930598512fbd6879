// Package report turns saved runs into tables, comparisons and charts, and writes them as text, CSV, Markdown or HTML.
package report

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"io"
)

// Page is a report. All its strings are plain text.
type Page struct {
	Title  string
	Tables []Table
	Notes  []string // findings and warnings
	Charts []Chart  // only HTML shows them
}

// Format is a way to write a Page.
type Format string

// The formats.
const (
	Text     Format = "table"
	CSV      Format = "csv" // has only the tables
	Markdown Format = "markdown"
	HTML     Format = "html" // one file that needs no script and no network
)

//go:embed page.html
var pageTemplate string

// Write writes the page in one piece.
func (p Page) Write(w io.Writer, format Format) error {
	var out bytes.Buffer
	var err error
	switch format {
	case Text:
		err = p.writePlain(&out, Table.WriteText, "%s\n", "%s\n", oneLine)
	case Markdown:
		err = p.writePlain(&out, Table.writeMarkdown, "### %s\n\n", "- %s\n", escapeMarkdown)
	case CSV:
		p.Notes = nil
		err = p.writePlain(&out, Table.writeCSV, "%.0s", "", oneLine)
	case HTML:
		err = template.Must(template.New("page").Parse(pageTemplate)).Execute(&out, p)
	default:
		err = fmt.Errorf("unknown format %q: choose %s, %s, %s or %s", format, Text, CSV, Markdown, HTML)
	}
	if err == nil {
		_, err = out.WriteTo(w)
	}
	return err
}

func (p Page) writePlain(out *bytes.Buffer, writeTable func(Table, io.Writer) error, titleForm, noteForm string, escape func(string) string) error {
	for i, table := range p.Tables {
		if i > 0 {
			out.WriteByte('\n')
		}
		if table.Title != "" {
			fmt.Fprintf(out, titleForm, escape(table.Title))
		}
		if err := writeTable(table, out); err != nil {
			return err
		}
	}
	for i, note := range p.Notes {
		if i == 0 {
			out.WriteByte('\n')
		}
		fmt.Fprintf(out, noteForm, escape(note))
	}
	return nil
}
