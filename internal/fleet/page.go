package fleet

import (
	"bytes"
	"context"
	"errors"
)

// Pages reads a page of one replica. A page that the replica does not have, or does not show, is nil and no error.
type Pages func(path string) ([]byte, error)

// Get implements Pages, on the watcher's connections.
func (w *Watcher) Get(path string) ([]byte, error) { return w.client.page(path) }

// PagesOf reads the pages of a replica that is not watched. Its options need Dial and Timeout.
func PagesOf(ctx context.Context, target Target, options Options) Pages {
	c := newClient(ctx, target, options)
	return func(path string) ([]byte, error) {
		defer c.host.CloseIdleConnections()
		return c.page(path)
	}
}

func (c *client) page(path string) (page []byte, err error) {
	err = c.get(path, func(body []byte) error {
		page = bytes.Clone(body)
		return nil
	})
	if status, answered := errors.AsType[statusError](err); answered && status < 500 {
		return nil, nil
	}
	return page, err
}
