package buffers

import (
	"bytes"
	"testing"
)

func TestClassesFitAndWasteLittle(t *testing.T) {
	sizes := map[int]int{}
	for size := minSize; size <= maxPooled; size += size/50 + 1 {
		index, rounded := class(size)
		if again, _ := class(rounded); rounded < size || rounded > size+size/4 || again != index {
			t.Fatalf("%d is rounded to %d", size, rounded)
		}
		if other, ok := sizes[index]; ok && other != rounded || index >= len(new(Budget).pools) {
			t.Fatalf("class %d cannot hold %d", index, rounded)
		}
		sizes[index] = rounded
	}
}

func TestLoansStayWithinTheBudget(t *testing.T) {
	var budget Budget
	budget.SetLimit(4096)
	first, second := budget.New(), budget.New()
	if !first.Reserve(8192) {
		t.Error("the only body was refused")
	}
	if second.Reserve(1) {
		t.Error("a body beyond the budget was allowed")
	}
	second.Append([]byte("kept"))
	second.Append(make([]byte, 1000))
	if !bytes.HasPrefix(second.Bytes, []byte("kept")) || len(second.Bytes) != 1004 {
		t.Errorf("growing lost bytes: %d are left", len(second.Bytes))
	}
	first.Release()
	second.Release()
	second.Release()
	if budget.used.Load() != 0 {
		t.Errorf("%d bytes are still on loan", budget.used.Load())
	}
}

func TestLargeBodiesLeaveRoomForSmallOnes(t *testing.T) {
	var budget Budget
	budget.SetLimit(1 << 20)
	large := 0
	for new(budget.New()).Reserve(256 << 10) {
		large++
	}
	if small := budget.New(); large != 3 || !small.Reserve(64<<10) {
		t.Errorf("%d large bodies were taken, and %d bytes", large, budget.used.Load())
	}
}
