package units

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/godbus/dbus/v5"
)

// LongestDelay is a little less than logind.conf allows.
const LongestDelay = 85 * time.Second

// DelayShutdown holds back the machine's shutdown. When one is announced it calls
// prepare, and then lets it go ahead. It returns when ctx ends, or with an error,
// as when that shutdown is called off.
func DelayShutdown(ctx context.Context, why string, prepare func()) error {
	const logind, manager = "org.freedesktop.login1", "org.freedesktop.login1.Manager"
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return fmt.Errorf("connect to D-Bus: %w", err)
	}
	defer func() { _ = bus.Close() }()
	signals := make(chan *dbus.Signal, 4)
	bus.Signal(signals)
	err = bus.AddMatchSignal(dbus.WithMatchSender(logind), dbus.WithMatchInterface(manager), dbus.WithMatchMember("PrepareForShutdown"))
	var fd dbus.UnixFD
	login := bus.Object(logind, "/org/freedesktop/login1")
	if err == nil {
		err = login.Call(manager+".Inhibit", 0, "shutdown", "Skiff", why, "delay").Store(&fd)
	}
	if err != nil {
		return fmt.Errorf("ask logind to delay shutdowns: %w", err)
	}
	syscall.CloseOnExec(int(fd)) // or a container's monitor would hold it
	lock := os.NewFile(uintptr(fd), "inhibitor")
	defer func() { _ = lock.Close() }()
	prepared := false
	for range signals {
		// Any user of the bus can send a signal here, so logind has the last word.
		var shuttingDown bool
		if err := login.StoreProperty(manager+".PreparingForShutdown", &shuttingDown); err != nil {
			continue
		}
		if shuttingDown && !prepared {
			prepare()
			prepared, _ = true, lock.Close()
		} else if prepared && !shuttingDown {
			return errors.New("the shutdown was called off")
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return errors.New("the connection to D-Bus has closed")
}
