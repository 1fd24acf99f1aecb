package provision

import (
	"errors"

	"golang.org/x/sys/unix"

	"skiff/agent/mounts"
	"skiff/internal/enclosure"
	"skiff/provision/local"
	"skiff/provision/provider"
)

func newLocal(dir string) (provider.Provider, error) { return local.New(dir), nil }

func discard(dir string) error { return mounts.Discard(dir) }

// act runs work with the account's own rights to files.
func (a account) act(work func() error) error {
	return enclosure.OnSpareThread(func() error {
		if err := errors.Join(unix.Setfsgid(a.gid), unix.Setfsuid(a.uid)); err != nil {
			return err
		}
		return work()
	})
}
