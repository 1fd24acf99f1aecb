//go:build !linux

package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"
)

// linuxCommands are known by name, so that they are not taken for kubectl's.
func linuxCommands() (commands []*cli.Command) {
	for _, name := range []string{"install", "join", "uninstall", "doctor", "master", "agent"} {
		commands = append(commands, &cli.Command{Name: name, Hidden: true, Args: true, SkipFlagParsing: true, Action: func(*cli.Context) error {
			return fmt.Errorf("skiff %s runs on a node, which needs Linux; from here, use skiff up with the ssh, vagrant or gce provider", name)
		}})
	}
	return commands
}
