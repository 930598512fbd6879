package report

import (
	"slices"

	"gonum.org/v1/plot/plotter"
)

// Chart is some series on two axes. On one page, series with one name share a colour.
type Chart struct {
	Title, X, Y string
	Series      []Series
}

// Series is points that are joined by a line, marked by dots, or both.
type Series struct {
	Name       string
	Points     []Point
	Line, Dots bool
	Labels     []string     // if not nil, one for each point
	Ranges     [][2]float64 // if not nil, each point's interval on the Y axis

	// Part tells apart the series of one name, such as a run's pools or a sweep's loads, by their dashes and their dots' shapes.
	Part string
}

// Point is a place on a Chart. One that is not finite is left out.
type Point = plotter.XY

// AddPoint adds a point with its interval to the line of that name.
func (c *Chart) AddPoint(name string, x, y, low, high float64) {
	i := slices.IndexFunc(c.Series, func(s Series) bool { return s.Name == name })
	if i < 0 {
		i, c.Series = len(c.Series), append(c.Series, Series{Name: name, Line: true, Dots: true})
	}
	s := &c.Series[i]
	s.Points, s.Ranges = append(s.Points, Point{X: x, Y: y}), append(s.Ranges, [2]float64{low, high})
}

// parts lists the parts of the series of one name.
func (c Chart) parts(name string) (parts []string) {
	for _, s := range c.Series {
		if s.Name == name && !slices.Contains(parts, s.Part) {
			parts = append(parts, s.Part)
		}
	}
	return parts
}
