package kvevents

import (
	"bytes"
	"strconv"

	"github.com/tinylib/msgp/msgp"
)

// TagHeader carries a request's tag to vLLM, which repeats it in the events of the blocks that the request stores.
const TagHeader = "X-Session-Id"

const tagPrefix = "kvrouter-"

// Tag spells the hash of a prompt's last block as a session id. As it depends on the prompt alone,
// every gateway recognises the tags of every other.
func Tag(prompt uint64) string { return tagPrefix + strconv.FormatUint(prompt, 16) }

// parseTag returns 0 for a session id that is no tag. A proxy may have joined the client's own id to it, after a comma.
func parseTag(session []byte) uint64 {
	digits, found := bytes.CutPrefix(session, []byte(tagPrefix))
	digits, _, _ = bytes.Cut(digits, []byte(","))
	if !found || len(digits) > 16 {
		return 0
	}
	tag, _ := strconv.ParseUint(string(digits), 16, 64)
	return tag
}

// event is what the index needs of one event. It points into the batch. Tokens, salts and adapters' names are never read.
type event struct {
	name      []byte
	hashes    cursor // stands at the first
	count     int    // of hashes
	parent    uint64
	hasParent bool
	tokens    int // how many the blocks hold
	blockSize int
	medium    []byte
	group     uint64
	layers    []byte // the kind of attention that the group is for
	tag       uint64
}

// Up to vLLM 0.23 an event was an array: its name, and then these fields.
var (
	storedFields = []string{
		"block_hashes", "parent_block_hash", "token_ids", "block_size", "lora_id", "medium", "lora_name", "extra_keys", "group_idx",
		"kv_cache_spec_kind",
	}
	removedFields = []string{"block_hashes", "medium", "group_idx"}
)

// readBatch calls visit with each event of a payload, until it meets an error.
func readBatch(payload []byte, visit func(event) error) error {
	c := cursor{data: payload}
	if c.array() < 2 {
		return errMalformed
	}
	c.skip() // the time
	for range c.array() {
		var e event
		if e.read(&c); c.err != nil {
			break
		}
		if err := visit(e); err != nil {
			return err
		}
	}
	return c.err
}

func (e *event) read(c *cursor) {
	if msgp.NextType(c.data) == msgp.MapType {
		for range c.object() {
			e.readField(c, c.text())
		}
		return
	}
	values, fields := c.array()-1, removedFields
	e.name = c.text()
	if string(e.name) == "BlockStored" {
		fields = storedFields
	}
	for i := range values {
		if i < len(fields) {
			e.readField(c, []byte(fields[i]))
		} else {
			c.skip()
		}
	}
}

func (e *event) readField(c *cursor, key []byte) {
	const largestBlock = 1 << 20
	switch string(key) {
	case "type":
		e.name = c.text()
	case "block_hashes":
		e.count = c.array()
		e.hashes = *c
		for range e.count {
			c.hash()
		}
	case "parent_block_hash":
		e.hasParent = !c.null()
		if e.hasParent {
			e.parent = c.hash()
		}
	case "token_ids":
		e.tokens = c.array()
		for range e.tokens {
			c.skip()
		}
	case "block_size":
		e.blockSize = int(min(c.number(), largestBlock))
	case "medium":
		e.medium = c.text()
	case "group_idx":
		e.group = c.number()
	case "kv_cache_spec_kind":
		e.layers = c.text()
	case "session_id":
		e.tag = parseTag(c.text())
	default:
		c.skip()
	}
}

// coversEveryToken reports whether a store is for layers that keep all of a prompt. Sliding windows and Mamba states do not.
func (e *event) coversEveryToken() bool {
	full := len(e.layers) == 0 || bytes.HasSuffix(e.layers, []byte("full_attention")) || string(e.layers) == "mla_attention"
	return full && e.count > 0 && e.blockSize > 0 && e.tokens == e.count*e.blockSize
}
