package units

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
)

// Manager is a connection to this machine's systemd.
type Manager struct{ conn *systemd.Conn }

// State is how a unit is.
type State struct {
	Active, Enabled bool
	// Outdated is set while systemd has not read the unit's files as they are.
	Outdated bool
	// PID is that of a service's main process, or 0.
	PID uint32
	// Status is what the service last said of itself.
	Status string
}

// Booted reports whether systemd runs this machine.
func Booted() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// Connect returns a Manager, which has to be closed.
func Connect(ctx context.Context) (*Manager, error) {
	if !Booted() {
		return nil, errors.New("systemd does not run this machine; without it, run skiff master and skiff agent under another supervisor")
	}
	conn, err := systemd.NewWithContext(context.WithoutCancel(ctx))
	if err != nil {
		return nil, fmt.Errorf("connect to systemd: %w", err)
	}
	return &Manager{conn}, nil
}

// Close ends the connection.
func (m *Manager) Close() { m.conn.Close() }

// State also answers for a service that does not exist.
func (m *Manager) State(ctx context.Context, unit Unit) (state State, err error) {
	properties, err := m.conn.GetAllPropertiesContext(ctx, string(unit))
	if err != nil {
		return state, fmt.Errorf("ask systemd about %s: %w", unit, err)
	}
	state.Active, state.Enabled = properties["ActiveState"] == "active", properties["UnitFileState"] == "enabled"
	state.Outdated, _ = properties["NeedDaemonReload"].(bool)
	state.PID, _ = properties["MainPID"].(uint32)
	state.Status, _ = properties["StatusText"].(string)
	return state, nil
}

// Enable has the units start at boot, and has systemd read their files again.
func (m *Manager) Enable(ctx context.Context, units ...Unit) error {
	if _, _, err := m.conn.EnableUnitFilesContext(ctx, names(units), false, false); err != nil {
		return fmt.Errorf("enable %s: %w", strings.Join(names(units), " and "), err)
	}
	return m.Reload(ctx)
}

// Disable undoes Enable, and forgets that the unit ever failed.
func (m *Manager) Disable(ctx context.Context, unit Unit) error {
	_ = m.conn.ResetFailedUnitContext(ctx, string(unit)) // it need not be loaded
	if _, err := m.conn.DisableUnitFilesContext(ctx, []string{string(unit)}, false); err != nil {
		return fmt.Errorf("disable %s: %w", unit, err)
	}
	return nil
}

// Reload has systemd and logind read their files again.
func (m *Manager) Reload(ctx context.Context) error {
	// A logind that does not run reads them when it starts.
	_ = m.conn.KillUnitWithTarget(ctx, "systemd-logind.service", systemd.Main, int32(syscall.SIGHUP))
	if err := m.conn.ReloadContext(ctx); err != nil {
		return fmt.Errorf("reload systemd: %w", err)
	}
	return nil
}

// Restart also starts a unit that does not run. Its error holds the end of the unit's log.
func (m *Manager) Restart(ctx context.Context, unit Unit) error {
	result, err := await(ctx, unit, m.conn.RestartUnitContext)
	if err == nil && result != "done" {
		err = fmt.Errorf("%s did not start%s", unit, logTail(unit))
	}
	return err
}

// Stop returns once the unit has stopped, cleanly or not.
func (m *Manager) Stop(ctx context.Context, unit Unit) error {
	_, err := await(ctx, unit, m.conn.StopUnitContext)
	return err
}

func await(ctx context.Context, unit Unit, job func(context.Context, string, string, chan<- string) (int, error)) (result string, err error) {
	done := make(chan string, 1)
	if _, err := job(ctx, string(unit), "replace", done); err != nil {
		return "", fmt.Errorf("%s: %w", unit, err)
	}
	select {
	case result = <-done:
		return result, nil
	case <-ctx.Done():
		return "", fmt.Errorf("%s: %w%s", unit, context.Cause(ctx), logTail(unit))
	}
}

// AwaitReady returns once a started service has the status Ready, or has ended.
func (m *Manager) AwaitReady(ctx context.Context, unit Unit) error {
	for {
		state, err := m.State(context.WithoutCancel(ctx), unit)
		switch {
		case err != nil:
			return err
		case !state.Active:
			return fmt.Errorf("%s stopped%s", unit, logTail(unit))
		case state.Status == Ready:
			return nil
		}
		// systemd sends no signal for a new status.
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w%s", unit, context.Cause(ctx), logTail(unit))
		case <-time.After(25 * time.Millisecond):
		}
	}
}

func logTail(unit Unit) string {
	_ = exec.Command("journalctl", "--sync").Run()
	text, _ := exec.Command("journalctl", "--unit", string(unit), "--lines", "12", "--output", "cat", "--no-pager").CombinedOutput()
	return fmt.Sprintf("\njournalctl -u %s ends with:\n  %s", unit, strings.ReplaceAll(strings.TrimSpace(string(text)), "\n", "\n  "))
}

func names(units []Unit) (all []string) {
	for _, unit := range units {
		all = append(all, string(unit))
	}
	return all
}
