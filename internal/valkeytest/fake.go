package valkeytest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Fake is as much of Valkey as a cluster uses. It never trims or expires a stream.
type Fake struct {
	listener net.Listener
	killed   chan struct{}

	mu      sync.Mutex
	frozen  bool
	streams map[string][]streamEntry
	grown   chan struct{}
	serial  int
}

type streamEntry struct {
	millis, serial int64
	field, value   string
}

// Serve starts an empty Fake.
func Serve(listener net.Listener) *Fake {
	v := &Fake{listener: listener, killed: make(chan struct{}), streams: map[string][]streamEntry{}, grown: make(chan struct{})}
	go func() {
		for {
			conn, err := v.listener.Accept()
			if err != nil {
				return
			}
			go v.serve(conn)
		}
	}()
	return v
}

// Kill closes the port and every connection. Call it once.
func (v *Fake) Kill() {
	v.listener.Close()
	close(v.killed)
}

// Freeze has the server ignore commands, or answer them again.
func (v *Fake) Freeze(frozen bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.frozen = frozen
}

// Dump returns all that is stored.
func (v *Fake) Dump() string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return fmt.Sprint(v.streams)
}

func (v *Fake) serve(conn net.Conn) {
	go func() {
		<-v.killed
		conn.Close()
	}()
	for in := bufio.NewReader(conn); ; {
		var count, size int
		if _, err := fmt.Fscanf(in, "*%d\r\n", &count); err != nil {
			return
		}
		words := make([]string, count)
		for i := range words {
			_, _ = fmt.Fscanf(in, "$%d\r\n", &size)
			word := make([]byte, size+len("\r\n"))
			_, _ = io.ReadFull(in, word)
			words[i] = string(word[:size])
		}
		_, _ = io.WriteString(conn, v.answer(words))
	}
}

func bulk(text string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text) }

func (e streamEntry) id() string { return bulk(fmt.Sprintf("%d-%d", e.millis, e.serial)) }

func (v *Fake) answer(words []string) string {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.frozen {
		return ""
	}
	switch last := len(words) - 1; words[0] {
	case "HELLO":
		return "%2\r\n+proto\r\n:3\r\n+version\r\n+7.2.0\r\n"
	case "CLUSTER":
		return "-ERR This instance has cluster support disabled\r\n"
	case "XADD":
		v.serial++
		e := streamEntry{time.Now().UnixMilli(), int64(v.serial), words[last-1], words[last]}
		v.streams[words[1]] = append(v.streams[words[1]], e)
		close(v.grown)
		v.grown = make(chan struct{})
		return e.id()
	case "XREAD": // COUNT n BLOCK ms STREAMS key… id…
		count, _ := strconv.Atoi(words[2])
		wait, _ := time.ParseDuration(words[4] + "ms")
		if grown := v.grown; v.read(count, words[6:]) == null {
			v.mu.Unlock()
			select {
			case <-grown:
			case <-time.After(wait):
			}
			v.mu.Lock()
		}
		return v.read(count, words[6:])
	}
	return "+OK\r\n"
}

const null = "_\r\n"

func (v *Fake) read(count int, keysAndIDs []string) string {
	var streams []string
	half := len(keysAndIDs) / 2
	for i, key := range keysAndIDs[:half] {
		var after streamEntry
		_, _ = fmt.Sscanf(keysAndIDs[half+i], "%d-%d", &after.millis, &after.serial)
		var found []string
		for _, e := range v.streams[key] {
			if len(found) < count && (e.millis > after.millis || e.millis == after.millis && e.serial > after.serial) {
				found = append(found, "*2\r\n"+e.id()+"*2\r\n"+bulk(e.field)+bulk(e.value))
			}
		}
		if len(found) > 0 {
			streams = append(streams, fmt.Sprintf("%s*%d\r\n%s", bulk(key), len(found), strings.Join(found, "")))
		}
	}
	if len(streams) == 0 {
		return null
	}
	return fmt.Sprintf("%%%d\r\n%s", len(streams), strings.Join(streams, ""))
}
