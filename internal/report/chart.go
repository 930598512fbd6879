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
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// Chart is some series on two axes. Series with one name share a colour and a line of the legend.
type Chart struct {
	Title, X, Y string
	Series      []Series
}

// Series is points that are joined by a line, marked by dots, or both.
type Series struct {
	Name       string
	Points     []Point
	Line, Dots bool
}

// Point is a place on a Chart. One that is not finite is left out.
type Point = plotter.XY

// LegendEntry names a colour.
type LegendEntry struct {
	Name  string
	Color template.CSS
}

// The page's style sheet has the colours, so that they can follow the reader's light or dark theme.
// A chart is drawn in stand-ins, which then give way to the sheet's variables.
func palette() []string {
	return []string{"axis", "grid", "c0", "c1", "c2", "c3", "c4", "c5", "c6", "c7"}
}

const axisColor, gridColor, firstSeriesColor = 0, 1, 2

func standIn(index int) color.Color { return color.RGBA{R: 0xff, B: uint8(16 * index), A: 0xff} }

func seriesColor(n int) int { return firstSeriesColor + n%(len(palette())-firstSeriesColor) }

// Legend lists the series' names.
func (c Chart) Legend() (entries []LegendEntry) {
	for _, s := range c.Series {
		if !slices.ContainsFunc(entries, func(e LegendEntry) bool { return e.Name == s.Name }) {
			entries = append(entries, LegendEntry{s.Name, template.CSS("var(--" + palette()[seriesColor(len(entries))] + ")")})
		}
	}
	return entries
}

// SVG draws the chart for the page. It is empty if there is no point to draw.
func (c Chart) SVG() (template.HTML, error) {
	p, legend, drawn := c.axes(), c.Legend(), 0
	for _, s := range c.Series {
		points := slices.DeleteFunc(slices.Clone(s.Points), func(p Point) bool { return !(math.Abs(p.X)+math.Abs(p.Y) < 1e18) })
		if len(points) == 0 {
			continue
		}
		line, dots, err := plotter.NewLinePoints(plotter.XYs(points))
		if err != nil {
			return "", err
		}
		line.Color = standIn(seriesColor(slices.IndexFunc(legend, func(e LegendEntry) bool { return e.Name == s.Name })))
		line.Width, dots.GlyphStyle = 1.5, draw.GlyphStyle{Color: line.Color, Radius: 2.5, Shape: draw.CircleGlyph{}}
		if len(points) > 50 {
			dots.Radius = 1.3
		}
		if s.Line {
			p.Add(line)
		}
		if drawn++; s.Dots {
			p.Add(dots)
		}
	}
	if drawn == 0 {
		return "", nil
	}
	p.X.Min, p.Y.Min = min(0, p.X.Min), min(0, p.Y.Min) // so that a small difference looks small
	canvas := vgsvg.New(440, 250)
	p.Draw(draw.Crop(draw.New(canvas), 2, -8, 2, -4))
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

func (c Chart) axes() *plot.Plot {
	p, grid := plot.New(), plotter.NewGrid()
	p.BackgroundColor = nil
	p.X.Label.Text, p.Y.Label.Text = c.X, c.Y
	face, ink := font.Font{Typeface: "Liberation", Variant: "Sans", Size: 10}, standIn(axisColor)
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
	const most = 8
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
