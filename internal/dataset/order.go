package dataset

import (
	"cmp"
	"container/heap"
	"fmt"
	"iter"
	"time"
)

// sortWindow is how many rows late a row may stand. Logs are written as requests end, not as they arrive.
const sortWindow = 1 << 15

// byArrival sorts nearly sorted items, and counts their arrivals from the first.
func (f *File) byArrival(items iter.Seq2[Item, error]) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		var (
			window       arrivals
			origin, last time.Duration
			begun        bool
		)
		emit := func() bool {
			item := *heap.Pop(&window).(*Item)
			if !begun && item.Skip == "" {
				origin, last, begun = item.Arrival, item.Arrival, true
			}
			if item.Arrival < last && f.Format == Capture {
				item.Skip = cmp.Or(item.Skip, "an answer that took too long to be put in order")
			}
			if item.Skip != "" {
				return yield(item, nil)
			}
			if item.Arrival < last {
				yield(item, item.at(fmt.Errorf("the row is over %d rows out of order: sort the file by time", sortWindow)))
				return false
			}
			last = item.Arrival
			item.Arrival -= origin
			return yield(item, nil)
		}
		for item, err := range items {
			if err != nil {
				yield(item, err)
				return
			}
			if heap.Push(&window, &item); len(window) > sortWindow && !emit() {
				return
			}
		}
		for len(window) > 0 {
			if !emit() {
				return
			}
		}
	}
}

// arrivals is a heap whose top is the earliest item.
type arrivals []*Item

func (a arrivals) Len() int      { return len(a) }
func (a arrivals) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *arrivals) Push(x any)   { *a = append(*a, x.(*Item)) }

func (a arrivals) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(a[i].Arrival, a[j].Arrival), a[i].Line-a[j].Line) < 0
}

func (a *arrivals) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}
