package report

import (
	"fmt"
	"html/template"
	"image/color"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// The page's style sheet has the colours, so that they can follow the reader's light or dark theme.
// A chart is drawn in stand-ins, which then give way to the sheet's variables.
func palette() []string {
	return []string{"axis", "grid", "c0", "c1", "c2", "c3", "c4", "c5", "c6", "c7"}
}

const axisColor, gridColor, firstSeriesColor = 0, 1, 2

func standIn(index int) color.Color { return color.RGBA{R: 0xff, B: uint8(16 * index), A: 0xff} }

func chartFont() font.Font { return font.Font{Typeface: "Liberation", Variant: "Sans", Size: 11} }

// colors gives each series' name on a page its place in the palette.
type colors map[string]int

func newColors(charts []Chart) colors {
	c := colors{}
	for _, chart := range charts {
		for _, s := range chart.Series {
			if _, known := c[s.Name]; !known {
				c[s.Name] = firstSeriesColor + len(c)%(len(palette())-firstSeriesColor)
			}
		}
	}
	return c
}

// style is how a series is drawn.
type style struct {
	line draw.LineStyle
	dot  draw.GlyphStyle
}

func (c colors) style(chart Chart, s Series) style {
	dashes := [][]vg.Length{nil, {6, 3}, {1.5, 2.5}, {7, 2, 1.5, 2}, {3, 3}, {12, 3}}
	shapes := []draw.GlyphDrawer{draw.CircleGlyph{}, draw.CrossGlyph{}, draw.TriangleGlyph{}, draw.SquareGlyph{}, draw.PlusGlyph{}, draw.RingGlyph{}}
	ink, part := standIn(c[s.Name]), slices.Index(chart.parts(s.Name), s.Part)%len(dashes)
	return style{draw.LineStyle{Color: ink, Width: 1.5, Dashes: dashes[part]}, draw.GlyphStyle{Color: ink, Radius: 2.5, Shape: shapes[part]}}
}

type legendEntry struct {
	Name   string
	Sample template.HTML
}

func (c colors) legend(chart Chart) (entries []legendEntry, err error) {
	for _, s := range chart.Series {
		name := strings.TrimSuffix(s.Name+", "+s.Part, ", ")
		if !slices.ContainsFunc(s.Points, finite) || slices.ContainsFunc(entries, func(e legendEntry) bool { return e.Name == name }) {
			continue
		}
		canvas, look := vgsvg.New(20, 8), c.style(chart, s)
		area := draw.New(canvas)
		if s.Line {
			area.StrokeLine2(look.line, 0, 4, 20, 4)
		}
		if s.Dots {
			area.DrawGlyph(look.dot, vg.Point{X: 10, Y: 4})
		}
		sample, err := themed(canvas)
		if err != nil {
			return nil, err
		}
		entries = append(entries, legendEntry{name, sample})
	}
	return entries, nil
}

func finite(p Point) bool { return math.Abs(p.X)+math.Abs(p.Y) < 1e18 }

// draw returns the chart as SVG. It is empty if there is no point to draw.
func (c colors) draw(chart Chart) (template.HTML, error) {
	p := newAxes(chart)
	if !slices.ContainsFunc(chart.Series, func(s Series) bool { return slices.ContainsFunc(s.Points, finite) }) {
		return "", nil
	}
	var labels pointLabels
	for _, s := range chart.Series {
		look := c.style(chart, s)
		points := slices.DeleteFunc(slices.Clone(s.Points), func(p Point) bool { return !finite(p) })
		if len(points) > 50 {
			look.dot.Radius = 1.6
		}
		if s.Line {
			p.Add(&plotter.Line{XYs: points, LineStyle: look.line})
		}
		if s.Dots {
			p.Add(&plotter.Scatter{XYs: points, GlyphStyle: look.dot})
		}
		for i, at := range s.Points {
			if finite(at) && s.Labels != nil {
				labels = append(labels, pointLabel{at, s.Labels[i], look.line.Color})
			}
			if finite(at) && s.Ranges != nil {
				bar := plotter.XYs{{X: at.X, Y: s.Ranges[i][0]}, {X: at.X, Y: s.Ranges[i][1]}}
				p.Add(&plotter.Line{XYs: slices.DeleteFunc(bar, func(p Point) bool { return !finite(p) }), LineStyle: draw.LineStyle{Color: look.line.Color, Width: 0.8}})
			}
		}
	}
	p.Add(labels)
	p.X.Min, p.Y.Min = min(0, p.X.Min), min(0, p.Y.Min) // so that a small difference looks small
	if labels != nil {
		p.Y.Max += (p.Y.Max - p.Y.Min) / 10
	}
	canvas := vgsvg.New(360, 220)
	p.Draw(draw.Crop(draw.New(canvas), 2, -12, 2, -4))
	return themed(canvas)
}

func themed(canvas *vgsvg.Canvas) (template.HTML, error) {
	var svg strings.Builder
	if _, err := canvas.WriteTo(&svg); err != nil {
		return "", err
	}
	pairs := []string{"font-family:Liberation Sans", "font-family:Liberation Sans,Arial,sans-serif"}
	for i, name := range palette() {
		pairs = append(pairs, fmt.Sprintf(":#FF00%02X", 16*i), ":var(--"+name+")")
	}
	_, element, _ := strings.Cut(svg.String(), "<svg")
	return template.HTML("<svg" + strings.NewReplacer(pairs...).Replace(element)), nil // vgsvg has escaped the labels
}

type pointLabel struct {
	at   Point
	text string
	ink  color.Color
}

type pointLabels []pointLabel

// Plot writes each label at the first corner of its point where it fits the chart and covers no other label.
func (labels pointLabels) Plot(area draw.Canvas, p *plot.Plot) {
	const gap = 3
	x, y := p.Transforms(&area)
	var taken []vg.Rectangle
	for _, label := range labels {
		look := text.Style{Color: label.ink, Font: font.From(chartFont(), 9.5), Handler: p.TextHandler}
		size := vg.Point{X: look.Width(label.text), Y: look.Height(label.text)}
		left, below := -gap-size.X, -gap-size.Y
		for _, offset := range []vg.Point{{X: left, Y: gap}, {X: gap, Y: below}, {X: gap, Y: gap}, {X: left, Y: below}} {
			corner := offset.Add(vg.Point{X: x(label.at.X), Y: y(label.at.Y)})
			box := vg.Rectangle{Min: corner, Max: corner.Add(size)}
			overlaps := func(r vg.Rectangle) bool {
				return r.Min.X < box.Max.X && box.Min.X < r.Max.X && r.Min.Y < box.Max.Y && box.Min.Y < r.Max.Y
			}
			if area.Contains(box.Min) && area.Contains(box.Max) && !slices.ContainsFunc(taken, overlaps) {
				area.FillText(look, corner, label.text)
				taken = append(taken, box)
				break
			}
		}
	}
}

func newAxes(c Chart) *plot.Plot {
	p, grid := plot.New(), plotter.NewGrid()
	p.BackgroundColor = nil
	p.X.Label.Text, p.Y.Label.Text = c.X, c.Y
	face, ink := chartFont(), standIn(axisColor)
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Color, axis.Tick.Color, axis.Tick.Label.Color, axis.Label.TextStyle.Color = ink, ink, ink, ink
		axis.Tick.Label.Font, axis.Label.TextStyle.Font, axis.Label.Padding = face, face, vg.Points(4)
		axis.Tick.Marker = plot.TickerFunc(roundTicks)
	}
	grid.Horizontal.Color, grid.Vertical.Color = standIn(gridColor), standIn(gridColor)
	grid.Horizontal.Width, grid.Vertical.Width = 0.6, 0.6
	p.Add(grid)
	return p
}

// roundTicks marks an axis at multiples of 1, 2 or 5 times a power of ten.
func roundTicks(low, high float64) (ticks []plot.Tick) {
	const most = 7
	power := math.Floor(math.Log10((high - low) / most))
	step := math.Pow(10, power)
	for _, factor := range []float64{2, 2.5, 2} {
		if (high-low)/step > most {
			step *= factor
		}
	}
	for n := math.Ceil(low / step); n*step <= high && len(ticks) <= most; n++ {
		ticks = append(ticks, plot.Tick{Value: n * step, Label: fmt.Sprintf("%.*f", max(0, -int(math.Floor(math.Log10(step)+1e-9))), n*step+0)})
	}
	return ticks
}
