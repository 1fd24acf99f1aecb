//go:build !linux

package provision

import (
	"errors"
	"os"

	"skiff/provision/provider"
)

func newLocal(string) (provider.Provider, error) {
	return nil, errors.New("local nodes need Linux; use the ssh, vagrant or gce provider")
}

func discard(dir string) error { return os.RemoveAll(dir) }

// act has no way here to take on another's rights, and nothing here needs sudo.
func (a account) act(work func() error) error {
	if a.uid != os.Geteuid() {
		return errors.New("run skiff without sudo")
	}
	return work()
}
