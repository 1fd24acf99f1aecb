//go:build linux

package cli

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"skiff/internal/joining"
	"skiff/provision/doctor"
	"skiff/provision/install"
	"skiff/units"
)

func linuxCommands() []*cli.Command {
	return []*cli.Command{installCommand(), joinCommand(), uninstallCommand(), doctorCommand(), masterCommand(), agentCommand()}
}

const repeatable = "Safe to repeat and to interrupt. Settings are saved in /etc/skiff, where an empty one is removed."

func machineFlags(withMaster bool, own ...cli.Flag) []cli.Flag {
	return append(append(own,
		&cli.BoolFlag{Name: "check", Usage: "only list what would change, and exit with 1 if anything would", DisableDefaultText: true},
		&cli.BoolFlag{Name: "replace-settings", Usage: "forget the saved settings that are not given again", DisableDefaultText: true},
		&cli.BoolFlag{Name: "order", Hidden: true},
	), flagsFor(installable(withMaster))...)
}

func installCommand() *cli.Command {
	return &cli.Command{
		Name: "install", Usage: "Install a master on this machine, under systemd",
		Subcommands: []*cli.Command{{
			Name: "master", Usage: "Make this machine a master and a node, and print how others join", Description: repeatable,
			Flags: machineFlags(true,
				&cli.StringFlag{Name: "authority-file", Usage: "give a new cluster the authority in `FILE`, from skiff token generate"},
				&cli.StringFlag{Name: "token-file", Usage: "make the token in `FILE` valid, and print no other"},
				&cli.BoolFlag{Name: "no-token", Usage: "create and print no token", DisableDefaultText: true},
				&cli.DurationFlag{Name: "token-ttl", Usage: "the token lasts for `DURATION`", Value: joining.DefaultLifetime}),
			Action: installMaster,
		}},
	}
}

func installMaster(c *cli.Context) (err error) {
	wish, err := readWish(c, true)
	if err != nil {
		return err
	}
	if wish.TokenLifetime, err = lifetime(c, "token-ttl"); err != nil {
		return err
	}
	wish.AuthorityFile = c.String("authority-file")
	if err := apply(c, wish); err != nil || c.Bool("check") || c.Bool("no-token") || wish.JoinToken != nil || wish.Owner != "" {
		return err
	}
	config, err := install.Admin()
	if err != nil {
		return err
	}
	terms := joining.Grant{Expires: time.Now().Add(wish.TokenLifetime), Description: "printed by skiff install master"}
	line, err := joinLine(c.Context, config, terms)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(c.App.Writer, "\nTo add a node, run this on it before %s:\n  %s\n\nNext:\n  sudo skiff get nodes\n  sudo skiff kubeconfig     # prints one for use elsewhere\n",
		terms.Expires.Format(timeLayout), line)
	return err
}

func joinCommand() *cli.Command {
	return &cli.Command{
		Name: "join", Usage: "Make this machine a node of the master at URL, under systemd", Args: true, ArgsUsage: "URL", Description: repeatable,
		Flags: machineFlags(false,
			&cli.StringFlag{Name: "token", Usage: "the `TOKEN` from skiff token create"},
			&cli.StringFlag{Name: "token-file", Usage: "read it from `FILE`, or with - from standard input, where no process list shows it"},
			&cli.DurationFlag{Name: "wait", Usage: "keep trying for `DURATION` if the master is not there yet"}),
		Action: func(c *cli.Context) error {
			if c.NArg() != 1 {
				return errors.New("name the master, and nothing else: skiff join URL --token TOKEN")
			}
			wish, err := readWish(c, false)
			if err == nil {
				wish.Server, err = joining.ParseServer(c.Args().First())
			}
			if err != nil {
				return err
			}
			wish.Patience = c.Duration("wait")
			return apply(c, wish)
		},
	}
}

func apply(c *cli.Context, wish install.Wish) error {
	syscall.Umask(0o022)
	if c.Bool("check") {
		pending, err := install.Pending(c.Context, wish)
		if err == nil && len(pending) > 0 {
			err = errors.New("this would change the machine:\n  " + strings.Join(pending, "\n  "))
		}
		return err
	}
	changed, err := install.Apply(c.Context, wish, newProgress(c))
	if err != nil {
		return err
	}
	outcome := map[bool]string{true: "is ready", false: "is ready, and nothing had to change"}[changed]
	_, err = fmt.Fprintf(c.App.Writer, "Node %q %s.\n", wish.Agent.NodeName, outcome)
	return err
}

func uninstallCommand() *cli.Command {
	return &cli.Command{
		Name: "uninstall", Usage: "Undo skiff install or skiff join on this machine",
		Description: "Keeps the settings and the data, so that the same command resumes the node. Packages stay.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "purge", Usage: "delete the settings and the data too", DisableDefaultText: true},
			yesFlag(),
		},
		Action: uninstall,
	}
}

func uninstall(c *cli.Context) error {
	shown := newProgress(c)
	how := install.Removal{Purge: c.Bool("purge"), Confirm: shown.Confirm}
	if _, err := revised(units.AgentSettings, agentSettings(&how.Agent), nil, false); err != nil {
		return err
	}
	node := install.NodeName()
	found, err := install.Remove(c.Context, how, shown)
	outcome := "Skiff is uninstalled. Its data stays in /var/lib/skiff; skiff uninstall --purge deletes it."
	switch {
	case err != nil:
		return err
	case !found:
		outcome = "Skiff is not installed here, so there is nothing to undo."
	case how.Purge && node != "":
		outcome = "Skiff is uninstalled, and its data is deleted. If the cluster lives on: skiff delete node " + node
	case how.Purge:
		outcome = "Skiff is uninstalled, and its data is deleted."
	}
	_, err = fmt.Fprintln(c.App.Writer, outcome)
	return err
}

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name: "doctor", Usage: "Check that this machine can be a node, or why it is not a sound one",
		Description: "Takes the settings of skiff install master. Changes nothing, and exits with 1 if it finds a problem.",
		Flags:       flagsFor(installable(true)),
		Action: func(c *cli.Context) error {
			wish, err := readSettings(c, true, install.Wish{})
			if err != nil {
				return err
			}
			findings := install.Diagnose(c.Context, wish)
			for _, finding := range findings {
				fmt.Fprintf(c.App.Writer, " %s %s\n", map[doctor.Severity]string{doctor.Fine: "✓", doctor.Warning: "!", doctor.Problem: "✗"}[finding.Severity], finding)
			}
			if doctor.Problems(findings) != nil {
				return errors.New("the lines with ✗ keep this machine from running pods")
			}
			return nil
		},
	}
}
