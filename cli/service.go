//go:build linux

package cli

import (
	"context"
	"errors"
	"log/slog"

	"skiff/agent"
	"skiff/units"
)

var errShuttingDown = errors.New("the machine is shutting down")

// serveAgent is agent.Run that, under systemd, stops the pods before the machine shuts down.
func serveAgent(ctx context.Context, config agent.Config, service units.Service) error {
	if !service.Supervised() {
		return agent.Run(ctx, config)
	}
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stopped, delayed := make(chan struct{}), make(chan error, 1)
	go func() {
		err := units.DelayShutdown(ctx, "Stopping pods", func() {
			stop(errShuttingDown)
			<-stopped
			service.Say("Stopping the pods")
			leaveGracefully(config)
		})
		if err != nil && running.Err() == nil {
			slog.Warn("at a shutdown, pods will stop only once the system is going down", "error", err)
		}
		delayed <- err
	}()
	err := agent.Run(running, config)
	close(stopped)
	if !errors.Is(context.Cause(running), errShuttingDown) {
		return err
	}
	// Exiting now would have systemd start the agent, and so the pods, again.
	select {
	case err := <-delayed:
		return err
	case <-ctx.Done(): // if any pods are left, units.Pods sees to them
		return nil
	}
}

func leaveGracefully(config agent.Config) {
	slog.Info("the machine is shutting down; stopping the pods")
	ctx, cancel := context.WithTimeout(context.Background(), units.LongestDelay)
	defer cancel()
	if err := agent.Leave(ctx, config); err != nil {
		slog.Warn("the master was not told of the shutdown", "error", err)
	}
	if err := agent.StopPods(ctx, config); err != nil {
		slog.Error("cannot stop the pods", "error", err)
	}
}
