package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/urfave/cli/v2"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // for kubeconfigs that use OIDC
	"k8s.io/client-go/tools/clientcmd"
	componentcli "k8s.io/component-base/cli"
	"k8s.io/component-base/logs"
	kubectl "k8s.io/kubectl/pkg/cmd"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"

	"skiff/units"
)

// runKubectl builds kubectl's commands only now, since that takes longer than
// most of skiff's own.
func runKubectl(app *cli.App, args []string) int {
	// The library reads os.Args in several places.
	os.Args = append(os.Args[:1:1], args...)
	_, _ = logs.GlogSetter(kubectl.GetLogVerbosity(os.Args))
	kubectlutil.CheckErr(setKubectlVersion())
	// What kubectl config wrote to the master's file would be lost at its next start.
	if !slices.Contains(args, "config") {
		adoptOwnMaster()
	}
	root := kubectl.NewDefaultKubectlCommand()
	if filepath.Base(os.Args[0]) != "kubectl" {
		rename(root)
		root.Use = app.Name
		// Known by name, they are completed in a shell and suggested for a typo.
		for _, own := range app.Commands {
			if _, _, err := root.Find([]string{own.Name}); err != nil && !own.Hidden {
				root.AddCommand(standIn(own))
			}
		}
	}
	kubectlutil.CheckErr(componentcli.RunNoErrOutput(root))
	return 0
}

// standIn has the names of one of skiff's own commands, its flags and its subcommands.
func standIn(own *cli.Command) *cobra.Command {
	command := &cobra.Command{Use: own.Name, Short: own.Usage, RunE: func(*cobra.Command, []string) error {
		return cli.Exit("write "+own.Name+" first, straight after skiff", 1)
	}}
	for _, flag := range own.VisibleFlags() {
		if described, ok := flag.(cli.DocGenerationFlag); ok && described.TakesValue() {
			command.Flags().String(flag.Names()[0], "", strings.ReplaceAll(described.GetUsage(), "`", ""))
		} else if ok {
			command.Flags().Bool(flag.Names()[0], false, described.GetUsage())
		}
	}
	for _, child := range own.Subcommands {
		command.AddCommand(standIn(child))
	}
	return command
}

// adoptOwnMaster has root reach this machine's master, if root has no kubeconfig.
func adoptOwnMaster() {
	if os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "" {
		return
	}
	_, own := os.Stat(clientcmd.RecommendedHomeFile)
	if _, masters := os.Stat(units.AdminKubeconfig); own != nil && masters == nil {
		_ = os.Setenv(clientcmd.RecommendedConfigPathEnvVar, units.AdminKubeconfig)
	}
}

func rename(command *cobra.Command) {
	command.Example = strings.ReplaceAll(command.Example, "kubectl ", "skiff ")
	for _, child := range command.Commands() {
		rename(child)
	}
}
