package discovery

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/kvrouter/kvrouter/config"
)

// serveDNS answers from a zone on loopback. It fails every query for broken.test, and those for the A records of half.test.
func serveDNS(t *testing.T, zone map[string][]dnsmessage.ResourceBody) Dialer {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for packet := make([]byte, 1500); ; {
			n, from, err := socket.ReadFrom(packet)
			var m dnsmessage.Message
			if err != nil || m.Unpack(packet[:n]) != nil {
				return
			}
			q := m.Questions[0]
			m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
			records := zone[q.Name.String()]
			if name := q.Name.String(); name == "broken.test." || name == "half.test." && q.Type == dnsmessage.TypeA {
				m.RCode, records = dnsmessage.RCodeServerFailure, nil
			} else if records == nil {
				m.RCode = dnsmessage.RCodeNameError
			}
			for _, record := range records {
				if strings.HasPrefix(record.GoString(), "dnsmessage."+strings.TrimPrefix(q.Type.String(), "Type")+"Resource") {
					m.Answers = append(m.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: record})
				}
			}
			reply, _ := m.Pack()
			_, _ = socket.WriteTo(reply, from)
		}
	}()
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", socket.LocalAddr().String())
	}
}

func TestRecordsBecomeEndpoints(t *testing.T) {
	a := func(last byte) dnsmessage.ResourceBody { return &dnsmessage.AResource{A: [4]byte{192, 0, 2, last}} }
	aaaa := &dnsmessage.AAAAResource{AAAA: netip.MustParseAddr("2001:db8::1").As16()}
	srv := func(target string, port uint16) dnsmessage.ResourceBody {
		return &dnsmessage.SRVResource{Target: dnsmessage.MustNewName(target), Port: port}
	}
	dial := serveDNS(t, map[string][]dnsmessage.ResourceBody{
		"four.test.": {a(2), a(1), a(2)}, "six.test.": {aaaa}, "both.test.": {a(3), aaaa}, "half.test.": {a(4), aaaa},
		"_http._tcp.test.":  {srv("six.test.", 2), srv("both.test.", 1), srv("gone.test.", 3)},
		"_https._tcp.test.": {srv("both.test.", 1)},
		"_none._tcp.test.":  {srv(".", 0)},
		"_bad._tcp.test.":   {srv("broken.test.", 1)},
	})
	for query, want := range map[string]string{
		"four.test.:8000":          "http://192.0.2.1:8000, http://192.0.2.2:8000",
		"http://six.test.:8000":    "http://[2001:db8::1]:8000",
		"https://both.test.":       "https://192.0.2.3:443 both.test",
		"_http._tcp.test.":         "http://192.0.2.3:1, http://[2001:db8::1]:2",
		"_https._tcp.test.":        "https://192.0.2.3:1 both.test",
		"http://_https._tcp.test.": "http://192.0.2.3:1",
		"gone.test.:1":             "",
		"_gone._tcp.test.":         "",
		"_none._tcp.test.":         "",
		"broken.test.:1":           "error: lookup broken.test",
		"half.test.:1":             "error: lookup half.test",
		"_bad._tcp.test.":          "error: lookup broken.test",
	} {
		source := New(config.Pool{DNS: query}, nil).(dns)
		system := source.resolver.(*net.Resolver)
		system.PreferGo, system.Dial = true, dial
		expect(t, query, show(source.lookUp(t.Context())), want)
	}
}

// scripted answers each look-up with the next of its errors, where nil stands for one address.
type scripted struct {
	resolver
	answers []error
}

func (s *scripted) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	err := s.answers[0]
	s.answers = s.answers[1:]
	if err != nil {
		return nil, err
	}
	return []netip.Addr{netip.MustParseAddr("192.0.2.1")}, nil
}

func TestANameMustStayEmptyToEmptyThePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const one = "http://192.0.2.1:1"
		absent, down := &net.DNSError{IsNotFound: true}, &net.DNSError{IsTimeout: true}
		quiet := slog.New(slog.DiscardHandler)
		source := New(config.Pool{DNS: "a.test:1"}, quiet).(dns)
		source.resolver = &scripted{answers: []error{absent, nil, down, absent, absent, nil, absent, absent, absent}}
		feed := Follow(t.Context(), source, nil, quiet, func() {})
		for i, want := range []string{"", one, one + ", error:", one + ", error:", one + ", error:", one, one, one, ""} {
			time.Sleep(time.Duration(min(i, 1)) * dnsInterval)
			synctest.Wait()
			expect(t, (time.Duration(i) * dnsInterval).String(), show(feed.Latest()), want)
		}
	})
}
