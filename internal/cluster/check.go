package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"syscall"
)

// Check tries each command that a Member needs on each stream. The entries that it leaves mean nothing to any gateway.
func Check(ctx context.Context, o Options) error {
	if err := try(ctx, &o); err != nil {
		return o.explain(err)
	}
	return nil
}

func try(ctx context.Context, o *Options) error {
	s, err := connect(o)
	if err != nil {
		return err
	}
	defer s.client.Close()
	for _, of := range [...]stream{traffic, owners} {
		if _, err := s.add(ctx, of, []byte("null"), position{}); err != nil {
			return err
		}
		if err := s.renew(ctx, of); err != nil {
			return err
		}
	}
	_, err = s.read(ctx, position{}, position{})
	return err
}

// explain rewrites an error for an operator. It hides the password, since a server may quote a command that it refuses.
func (o *Options) explain(err error) error {
	u, malformed := url.Parse(o.URL)
	if malformed != nil {
		return err // connect's, which does not show the URL
	}
	password, _ := u.User.Password()
	failure, ofNetwork := errors.AsType[net.Error](err)
	switch text, late := err.Error(), ofNetwork && failure.Timeout(); {
	case late && (u.Scheme == "valkeys" || u.Scheme == "rediss"):
		return fmt.Errorf("no answer in %v; a server without TLS needs valkey://", callTimeout)
	case late:
		return fmt.Errorf("no answer in %v", callTimeout)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return errors.New("the server closed the connection; if it always does, it may want TLS: valkeys://")
	case strings.HasPrefix(text, "received unknown message type"):
		return errors.New("what answers is not Valkey or Redis; check the port")
	case password == "" && (strings.HasPrefix(text, "NOAUTH") || strings.HasPrefix(text, "WRONGPASS")):
		return errors.New("the server wants a password, which follows a colon: valkey://:PASSWORD@host")
	}
	if secret := cmp.Or(password, u.User.Username()); secret != "" { // a lone name is often a password without its colon
		return errors.New(strings.ReplaceAll(err.Error(), secret, "<hidden>"))
	}
	return err
}
