package cli

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/urfave/cli/v2"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // for kubeconfigs that use OIDC
	componentcli "k8s.io/component-base/cli"
	"k8s.io/component-base/logs"
	kubectl "k8s.io/kubectl/pkg/cmd"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"
)

// runKubectl builds kubectl's commands only now, since that takes longer than
// most of skiff's own.
func runKubectl(app *cli.App, args []string) int {
	// The library reads os.Args in several places.
	os.Args = append(os.Args[:1:1], args...)
	_, _ = logs.GlogSetter(kubectl.GetLogVerbosity(os.Args))
	kubectlutil.CheckErr(setKubectlVersion())
	root := kubectl.NewDefaultKubectlCommand()
	if filepath.Base(os.Args[0]) != "kubectl" {
		rename(root)
		root.Use = app.Name
		// Known by name, they are completed in a shell and suggested for a typo.
		for _, own := range app.Commands {
			if _, _, err := root.Find([]string{own.Name}); err != nil {
				root.AddCommand(&cobra.Command{Use: own.Name, Short: own.Usage, RunE: func(*cobra.Command, []string) error {
					return cli.Exit("write "+own.Name+" first, straight after skiff", 1)
				}})
			}
		}
	}
	kubectlutil.CheckErr(componentcli.RunNoErrOutput(root))
	return 0
}

func rename(command *cobra.Command) {
	command.Example = strings.ReplaceAll(command.Example, "kubectl ", "skiff ")
	for _, child := range command.Commands() {
		rename(child)
	}
}
