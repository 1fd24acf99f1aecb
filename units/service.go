package units

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// Ready is the status of a daemon that does its whole job.
const Ready = "Ready"

// Service is this process as systemd's. Outside a service, it does nothing.
type Service struct{ socket string }

// Adopt takes systemd's variables out of the environment, where an OCI runtime
// would wait for a container to answer them, and keeps the watchdog content.
func Adopt() Service {
	const variable = "NOTIFY_SOCKET"
	s := Service{os.Getenv(variable)}
	_ = os.Unsetenv(variable)
	if patience, _ := daemon.SdWatchdogEnabled(true); patience > 0 {
		go func() {
			for range time.Tick(patience / 3) {
				s.notify(daemon.SdNotifyWatchdog)
			}
		}()
	}
	return s
}

// Supervised reports whether systemd listens.
func (s Service) Supervised() bool { return s.socket != "" }

// Started completes the unit's start.
func (s Service) Started(status string) { s.notify(daemon.SdNotifyReady + "\nSTATUS=" + status) }

// Say sets the line that systemctl status shows.
func (s Service) Say(status string) { s.notify("STATUS=" + status) }

// notify is the library's SdNotify, but for needing the variable.
func (s Service) notify(state string) {
	if !s.Supervised() {
		return
	}
	conn, err := net.Dial("unixgram", s.socket)
	if err == nil {
		_, err = io.WriteString(conn, state)
		err = errors.Join(err, conn.Close())
	}
	if err != nil {
		slog.Warn("cannot notify systemd", "error", err)
	}
}
