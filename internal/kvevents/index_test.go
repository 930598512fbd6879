package kvevents

import (
	"bytes"
	"encoding/hex"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tinylib/msgp/msgp"
)

const block = 16

type fields = map[string]any

func pack(events ...any) []byte {
	payload, err := msgp.AppendIntf(nil, []any{1.5, events, 0})
	if err != nil {
		panic(err)
	}
	return payload
}

// stored is a store of the given blocks. A parent of 0 is none.
func stored(tag, parent uint64, hashes ...uint64) fields {
	e := fields{
		"type": "BlockStored", "block_hashes": hashes, "parent_block_hash": nil, "token_ids": slices.Repeat([]int{40_000}, block*len(hashes)),
		"block_size": block, "medium": "GPU", "group_idx": 0, "kv_cache_spec_kind": "full_attention", "session_id": Tag(tag), "extra_keys": []any{nil},
	}
	if parent != 0 {
		e["parent_block_hash"] = parent
	}
	return e
}

func removed(hashes ...uint64) fields {
	return fields{"type": "BlockRemoved", "block_hashes": hashes, "medium": "GPU", "group_idx": 0}
}

func with(e, changes fields) fields {
	maps.Copy(e, changes)
	return e
}

func apply(t testing.TB, x *Index, events ...any) {
	t.Helper()
	if err := x.Apply(pack(events...)); err != nil {
		t.Fatal(err)
	}
}

func TestEventsDecideWhatIsLeftOfAPrompt(t *testing.T) {
	onCPU, digest := fields{"medium": "CPU"}, func(last byte) []byte { return append(make([]byte, 31), last) }
	const unknown = -1
	for name, c := range map[string]struct {
		events    []any
		gpu, host int // blocks
	}{
		"nothing happens":            {nil, 4, unknown},
		"the tail is evicted":        {[]any{removed(4), removed(3)}, 2, unknown},
		"a middle block is evicted":  {[]any{removed(2)}, 1, unknown},
		"one of two copies goes":     {[]any{stored(9, 3, 4), removed(4)}, 4, unknown},
		"both copies go":             {[]any{stored(9, 3, 4), removed(4), removed(4)}, 3, unknown},
		"another prompt forks":       {[]any{stored(9, 2, 7, 8), removed(8), removed(7)}, 4, unknown},
		"the cache is reset":         {[]any{fields{"type": "AllBlocksCleared"}}, 0, unknown},
		"another group loses blocks": {[]any{with(removed(1), fields{"group_idx": 1})}, 4, unknown},
		"an unknown event comes":     {[]any{fields{"type": "BlockMoved", "block_hashes": []int{1}}}, 4, unknown},
		"hashes are digests":         {[]any{with(removed(), fields{"block_hashes": [][]byte{digest(3)}})}, 2, unknown},
		"events are arrays":          {[]any{[]any{"BlockRemoved", []int{4}, "GPU"}}, 3, unknown},
		"the host keeps a copy":      {[]any{with(stored(0, 0, 1, 2, 3), onCPU), removed(4, 3, 2, 1)}, 0, 3},
		"the host evicts too":        {[]any{with(stored(0, 0, 1, 2, 3), onCPU), removed(4, 3, 2), with(removed(3), onCPU)}, 1, 2},
	} {
		t.Run(name, func(t *testing.T) {
			x := NewIndex()
			apply(t, x, stored(5, 0, 1, 2), stored(5, 2, 3, 4))
			chain := x.Used(5)
			apply(t, x, c.events...)
			if h := chain.Held(4*block + 3); h.GPU != c.gpu*block || !h.Exact || c.host != unknown && h.Host != c.host*block {
				t.Errorf("%+v is held, want %d and %d blocks", h, c.gpu, c.host)
			}
		})
	}
}

func TestVLLMsOwnResetIsRead(t *testing.T) {
	payload, _ := hex.DecodeString("93cb41dacbe5e7b150789181a474797065b0416c6c426c6f636b73436c656172656400")
	x := NewIndex()
	apply(t, x, stored(5, 0, 1, 2))
	if err := x.Apply(payload); err != nil || x.Contents().GPUTokens != 0 {
		t.Errorf("error %v, and %+v is left", err, x.Contents())
	}
}

func TestWithoutTagsOlderPromptsGoWithNewerOnes(t *testing.T) {
	x, untagged := NewIndex(), fields{"session_id": nil}
	apply(t, x, with(stored(0, 0, 1), untagged))
	older := x.Used(5)
	apply(t, x, with(stored(0, 0, 2), untagged))
	newer := x.Used(6)
	if older.Held(block).GPU < block {
		t.Error("a prompt is gone before any eviction")
	}
	apply(t, x, removed(2))
	if older.Held(block).GPU != 0 || newer.Held(block).Exact || !x.Contents().Untagged {
		t.Errorf("older %+v, newer %+v, %+v", older.Held(block), newer.Held(block), x.Contents())
	}
}

func TestWindowLayersAreNotFollowed(t *testing.T) {
	x := NewIndex()
	apply(t, x, with(stored(5, 0, 1, 2), fields{"kv_cache_spec_kind": "sliding_window"}), with(stored(5, 0, 1, 2), fields{"group_idx": 1}), removed(1))
	if h := x.Used(5).Held(2*block + 1); h.GPU != 2*block {
		t.Errorf("%+v is held", h)
	}
}

// Prompts are paths in a binary tree, whose node n has the children 2n and 2n+1. Only leaves are evicted, as in vLLM.
func TestTheIndexAgreesWithASetOfBlocks(t *testing.T) {
	random, x, cached := rand.New(rand.NewPCG(1, 2)), NewIndex(), map[uint64]bool{}
	for tag := uint64(1); tag < 500; tag++ {
		path := []uint64{1}
		for range 1 + random.IntN(8) {
			path = append(path, 2*path[len(path)-1]+random.Uint64N(2))
		}
		hit := slices.IndexFunc(path, func(n uint64) bool { return !cached[n] })
		if hit < 0 {
			continue
		}
		apply(t, x, stored(tag, path[hit]/2, path[hit:]...))
		for _, n := range path {
			cached[n] = true
		}
		chain := x.Used(tag)
		for _, n := range slices.Backward(slices.Sorted(maps.Keys(cached))) {
			if !cached[2*n] && !cached[2*n+1] && random.IntN(3) == 0 {
				delete(cached, n)
				apply(t, x, removed(n))
			}
		}
		left := len(slices.DeleteFunc(slices.Clone(path), func(n uint64) bool { return !cached[n] }))
		if got := chain.Held(len(path)*block + 1).GPU; got != left*block || x.Contents().GPUTokens != len(cached)*block {
			t.Fatalf("prompt %d: %d tokens are held, want %d blocks; %+v, want %d blocks", tag, got, left, x.Contents(), len(cached))
		}
	}
}

func TestBadBatchesAreRefused(t *testing.T) {
	whole := pack(stored(5, 0, 1, 2))
	for name, payload := range map[string][]byte{
		"empty": nil, "text": []byte("\xa2hi"), "cut": whole[:len(whole)/2],
		"billions of events": []byte("\x92\x00\xdd\xff\xff\xff\xff"),
		"nested without end": append([]byte{0x92}, bytes.Repeat([]byte{0x91}, 1<<20)...),
		"hashes are text":    pack(with(removed(), fields{"block_hashes": []string{"a"}})),
	} {
		if err := NewIndex().Apply(payload); !errors.Is(err, errMalformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzApply(f *testing.F) {
	f.Add(pack(stored(5, 0, 1, 2), stored(6, 1, 3), removed(2)))
	f.Add(pack([]any{"BlockStored", []int{1}, nil, []int{1, 2}, 2, nil, "GPU"}, with(stored(5, 0, 1), fields{"medium": "CPU"})))
	f.Fuzz(func(t *testing.T, payload []byte) {
		x := NewIndex()
		apply(t, x, stored(5, 0, 1, 2))
		chain := x.Used(5)
		_ = x.Apply(payload)
		if h := chain.Held(2*block + 1); h.GPU < 0 || x.Contents().GPUTokens < 0 || x.blocks.count > 2+len(payload) {
			t.Errorf("%+v is held of %+v", h, x.Contents())
		}
	})
}
