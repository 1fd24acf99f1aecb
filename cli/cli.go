// Package cli is skiff's command line: flags, output and progress. It holds no
// cluster logic. Whatever is not one of its own commands goes to kubectl's.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"skiff/internal/version"
)

const description = `Every kubectl command is a skiff command too: get, apply, describe, delete, logs,
exec, scale, rollout, top, drain and the rest. "skiff kubectl --help" lists them.`

// Main runs the command line and returns its exit status.
func Main(args []string) int {
	app := newApp()
	if forwarded, ok := kubectlArguments(app, args); ok {
		return runKubectl(app, forwarded)
	}
	// sudo and cron may leave out the folders that hold iptables.
	_ = os.Setenv("PATH", strings.TrimPrefix(os.Getenv("PATH")+":/usr/local/sbin:/usr/sbin:/sbin", ":"))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := app.RunContext(ctx, flagsFirst(app, args)); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		return 1
	}
	return 0
}

func newApp() *cli.App {
	app := &cli.App{
		Name:        "skiff",
		Usage:       "Kubernetes in one small, fast binary",
		Description: description,
		Commands: slices.Concat(
			[]*cli.Command{initCommand(), upCommand(), downCommand(), statusCommand(), kubeconfigCommand(), imageCommand(), tokenCommand()},
			linuxCommands(),
			[]*cli.Command{versionCommand(), manCommand()}),
		// Main prints errors.
		ExitErrHandler: func(*cli.Context, error) {},
	}
	tidy(app.Commands)
	return app
}

// tidy has every command refuse stray arguments, and report a bad flag in one line.
func tidy(commands []*cli.Command) {
	for _, command := range commands {
		command.HideHelpCommand = true
		command.OnUsageError = func(c *cli.Context, err error, _ bool) error {
			return fmt.Errorf("%w; see %s --help", err, c.Command.HelpName)
		}
		if !command.Args && command.Subcommands == nil {
			command.Before = func(c *cli.Context) error {
				if c.Args().Present() {
					return fmt.Errorf("unexpected argument %q; see %s --help", c.Args().First(), c.Command.HelpName)
				}
				return nil
			}
		}
		tidy(command.Subcommands)
	}
}

// flagsFirst moves a command's arguments behind its flags, where the library wants them.
func flagsFirst(app *cli.App, args []string) []string {
	command, depth := &cli.Command{Subcommands: app.Commands}, 1
	for ; depth < len(args) && command.Command(args[depth]) != nil; depth++ {
		command = command.Command(args[depth])
	}
	if !command.Args || command.SkipFlagParsing {
		return args
	}
	takesValue := func(word string) bool {
		return slices.ContainsFunc(command.Flags, func(flag cli.Flag) bool {
			_, isSwitch := flag.(*cli.BoolFlag)
			return !isSwitch && slices.Contains(flag.Names(), strings.TrimLeft(word, "-"))
		})
	}
	flags, others := slices.Clone(args[:depth]), []string{"--"}
	for rest := args[depth:]; len(rest) > 0; rest = rest[1:] {
		switch word := rest[0]; {
		case word == "--":
			return slices.Concat(flags, others, rest[1:])
		case word == "-" || !strings.HasPrefix(word, "-"):
			others = append(others, word)
		case takesValue(word) && len(rest) == 1:
			return append(flags, word) // the library says what is missing
		case takesValue(word):
			flags, rest = append(flags, word, rest[1]), rest[1:]
		default:
			flags = append(flags, word)
		}
	}
	return append(flags, others...)
}

// kubectlArguments returns what to hand to kubectl, if the command line is one of its.
func kubectlArguments(app *cli.App, args []string) ([]string, bool) {
	own := func(word string) bool {
		return app.Command(word) != nil || slices.Contains([]string{"help", "-h", "--help"}, word)
	}
	switch {
	case filepath.Base(args[0]) == "kubectl":
		return args[1:], true
	case len(args) < 2:
		return nil, false
	case args[1] == "kubectl":
		return args[2:], true
	case args[1] == "--version":
		args[1] = "version"
	}
	return args[1:], !own(args[1]) || args[1] == "help" && len(args) > 2 && !own(args[2])
}

func versionCommand() *cli.Command {
	return &cli.Command{
		Name:  "version",
		Usage: "Print this binary's version",
		Action: func(c *cli.Context) error {
			info := version.Info()
			_, err := fmt.Fprintf(c.App.Writer, "skiff %s (commit %s, Kubernetes %s, %s, %s)\n",
				version.Release, info.GitCommit, info.GitVersion, info.GoVersion, info.Platform)
			return err
		},
	}
}

func manCommand() *cli.Command {
	return &cli.Command{
		Name: "man", Usage: "Print the manual page", Hidden: true,
		Action: func(c *cli.Context) error {
			page, err := c.App.ToManWithSection(1)
			if err == nil {
				_, err = fmt.Fprint(c.App.Writer, page)
			}
			return err
		},
	}
}
