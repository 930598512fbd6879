// Package report turns saved runs into tables, comparisons and charts, and writes them as text, CSV, Markdown or HTML.
package report

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
)

// Page is a report. All its strings are plain text.
type Page struct {
	Title   string
	Verdict string // one line, which opens a page and closes a terminal's text
	Tone    Tone   // of the verdict
	Advice  string // lines to paste
	Tables  []Table
	Notes   []string // findings and warnings
	Charts  []Chart  // only HTML shows them
}

// Join makes one page of several, under the first one's title and the worst one's verdict. The other verdicts become notes.
func Join(pages []Page) Page {
	lead := pages[0]
	for _, tone := range []Tone{Unsure, Bad} {
		if i := slices.IndexFunc(pages, func(p Page) bool { return p.Tone == tone }); i >= 0 {
			lead = pages[i]
		}
	}
	joined := Page{Title: pages[0].Title, Verdict: lead.Verdict, Tone: lead.Tone}
	for _, p := range pages {
		if p.Verdict != joined.Verdict && p.Verdict != "" {
			joined.Notes = append(joined.Notes, p.Verdict)
		}
		joined.Tables, joined.Notes, joined.Charts = append(joined.Tables, p.Tables...), append(joined.Notes, p.Notes...), append(joined.Charts, p.Charts...)
		joined.Advice = strings.TrimSpace(joined.Advice + "\n\n" + p.Advice)
	}
	return joined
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
		writeLines(&out, "\n", "", oneLine(p.Verdict))
		writeLines(&out, "\n", "", p.Advice)
	case Markdown:
		if p.Verdict != "" {
			fmt.Fprintf(&out, "**%s**\n\n", escapeMarkdown(p.Verdict))
		}
		err = p.writePlain(&out, Table.writeMarkdown, "### %s\n\n", "- %s\n", escapeMarkdown)
		writeLines(&out, "\n### What to do\n\n", "    ", p.Advice)
	case CSV:
		p.Notes = nil
		err = p.writePlain(&out, Table.writeCSV, "%.0s", "", oneLine)
	case HTML:
		colors := newColors(p.Charts)
		err = template.Must(template.New("page").Funcs(template.FuncMap{"svg": colors.draw, "legend": colors.legend}).Parse(pageTemplate)).Execute(&out, p)
	default:
		err = fmt.Errorf("unknown format %q: choose %s, %s, %s or %s", format, Text, CSV, Markdown, HTML)
	}
	if err == nil {
		_, err = out.WriteTo(w)
	}
	return err
}

// writeLines writes a heading and the indented text, unless there is no text.
func writeLines(out *bytes.Buffer, heading, indent, text string) {
	if text == "" {
		return
	}
	out.WriteString(heading)
	for line := range strings.SplitSeq(strings.TrimSpace(text), "\n") {
		fmt.Fprintln(out, indent+oneLine(line))
	}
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
