package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	format    = "v1" // of the streams' entries
	field     = "json"
	readBatch = 256

	// Streams expire once no gateway writes to them.
	streamLifetime = 24 * time.Hour
)

// stream is one of a cluster's two logs in Valkey.
type stream string

const (
	traffic stream = "traffic"
	owners  stream = "owners"
)

// position is an entry's id: the server's time in milliseconds, and a serial number.
type position struct{ millis, serial uint64 }

func parsePosition(id string) (p position) {
	millis, serial, _ := strings.Cut(id, "-")
	p.millis, _ = strconv.ParseUint(millis, 10, 64)
	p.serial, _ = strconv.ParseUint(serial, 10, 64)
	return p
}

func (p position) String() string { return fmt.Sprintf("%d-%d", p.millis, p.serial) }

func (p position) before(q position) bool {
	return cmp.Or(cmp.Compare(p.millis, q.millis), cmp.Compare(p.serial, q.serial)) < 0
}

// since returns the time from q to p, which is negative if p is the earlier.
func (p position) since(q position) time.Duration {
	return time.Duration(p.millis-q.millis) * time.Millisecond
}

type entry struct {
	position
	data string
}

// store is a connection to Valkey. No call takes longer than callTimeout.
type store struct {
	client valkey.Client
	name   string
}

func connect(o *Options) (*store, error) {
	settings, err := valkey.ParseURL(o.URL)
	if err != nil {
		return nil, errors.New("its URL is not valid") // the parser's error would show the password
	}
	settings.DisableCache, settings.DisableRetry, settings.DisableAutoPipelining, settings.PipelineMultiplex = true, true, true, -1
	settings.ReadBufferEachConn, settings.WriteBufferEachConn, settings.RingScaleEachConn = 32<<10, 32<<10, 4
	settings.Dialer.Timeout, settings.ConnWriteTimeout = callTimeout, callTimeout
	settings.DialCtxFn = func(ctx context.Context, address string, _ *net.Dialer, secure *tls.Config) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		conn, err := o.Dial(ctx, "tcp", address)
		if err != nil || secure == nil {
			return conn, err
		}
		return tls.Client(conn, secure), nil
	}
	client, err := valkey.NewClient(settings)
	return &store{client, o.Name}, err
}

// key has the name in braces, so that a sharded Valkey keeps both streams together.
func (s *store) key(of stream) string {
	return "kvrouter:" + format + ":{" + s.name + "}:" + string(of)
}

func (s *store) do(ctx context.Context, command valkey.Completed) valkey.ValkeyResult {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.client.Do(ctx, command)
}

// add appends an entry, and lets the server drop those before oldest.
func (s *store) add(ctx context.Context, to stream, data []byte, oldest position) (position, error) {
	id, err := s.do(ctx, s.client.B().Xadd().Key(s.key(to)).Minid().Almost().Threshold(oldest.String()).
		Id("*").FieldValue().FieldValue(field, valkey.BinaryString(data)).Build()).ToString()
	return parsePosition(id), err
}

// renew puts off a stream's expiry.
func (s *store) renew(ctx context.Context, of stream) error {
	return s.do(ctx, s.client.B().Expire().Key(s.key(of)).Seconds(int64(streamLifetime/time.Second)).Build()).Error()
}

// read returns some of the entries after each position, waiting a while if there is none.
func (s *store) read(ctx context.Context, afterTraffic, afterOwners position) (map[stream][]entry, error) {
	found, err := s.do(ctx, s.client.B().Xread().Count(readBatch).Block((callTimeout/4).Milliseconds()).
		Streams().Key(s.key(traffic), s.key(owners)).Id(afterTraffic.String(), afterOwners.String()).Build()).AsXRead()
	if err != nil && !valkey.IsValkeyNil(err) {
		return nil, err
	}
	entries := map[stream][]entry{}
	for _, of := range [...]stream{traffic, owners} {
		for _, e := range found[s.key(of)] {
			entries[of] = append(entries[of], entry{parsePosition(e.ID), e.FieldValues[field]})
		}
	}
	return entries, nil
}

// cursor is how far a stream has been read. Since every gateway reads all of it, each knows where to cut it to size.
type cursor struct {
	position
	starts []position // of segments of equal size, the oldest first
	size   int        // of the last segment
}

const (
	keptBytes     = 32 << 20 // of each stream
	segments      = 32
	entryOverhead = 32
)

func (c *cursor) pass(e entry) {
	c.position, c.size = e.position, c.size+len(e.data)+entryOverhead
	if c.size > keptBytes/segments {
		c.starts, c.size = append(c.starts[max(0, len(c.starts)-segments):], e.position), 0
	}
}

// oldest is the first entry worth keeping.
func (c *cursor) oldest() position {
	if len(c.starts) <= segments {
		return position{}
	}
	return c.starts[0]
}
