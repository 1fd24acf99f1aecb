package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/client-go/tools/clientcmd"

	"skiff/internal/joining"
	"skiff/internal/pki"
	"skiff/provision"
	"skiff/provision/provider"
	"skiff/units"
)

func nameFlag() cli.Flag {
	return &cli.StringFlag{Name: "name", Usage: "the cluster's `NAME`", DefaultText: provision.DefaultName}
}

func fileFlag() cli.Flag {
	return &cli.StringFlag{Name: "file", Aliases: []string{"f"}, Usage: "read the cluster's settings from `FILE`; flags go first"}
}

func yesFlag() cli.Flag {
	return &cli.BoolFlag{Name: "yes", Aliases: []string{"y"}, Usage: "delete without asking", DisableDefaultText: true}
}

// findCluster returns the cluster that the command line names, and what it asks of it.
func findCluster(c *cli.Context) (cluster *provision.Cluster, wanted provision.Spec, err error) {
	if c.IsSet("file") {
		if wanted, err = provision.ReadSpec(c.String("file")); err != nil {
			return nil, wanted, err
		}
	}
	// An empty --name, as from an unset variable, must not mean the default cluster.
	if wanted.Name = cmp.Or(wanted.Name, provision.DefaultName); c.IsSet("name") {
		wanted.Name = c.String("name")
	}
	wanted.Provider = cmp.Or(c.String("provider"), wanted.Provider)
	cluster, err = provision.Find(os.Getenv("SKIFF_HOME"), wanted.Name, wanted.KindOfProvider())
	return cluster, wanted, err
}

// commandFor spells a command as the user would type it for this cluster.
func commandFor(cluster *provision.Cluster, command string) string {
	if command = "skiff " + command; os.Getenv("SUDO_UID") != "" || os.Geteuid() != 0 && cluster.NeedsRoot() {
		command = "sudo " + command
	}
	if cluster.Spec.Name != provision.DefaultName {
		command += " --name " + cluster.Spec.Name
	}
	return command
}

func upCommand() *cli.Command {
	return &cli.Command{
		Name:        "up",
		Usage:       "Create, resume or resize a cluster",
		Description: "Returns once the cluster can run pods. Safe to repeat and to interrupt.\nDefaults apply only to a new cluster. Removing a node asks first.",
		Flags: []cli.Flag{
			fileFlag(), nameFlag(),
			&cli.StringFlag{Name: "provider", Usage: "where machines come from: local, ssh, vagrant or gce", DefaultText: provision.LocalProvider},
			&cli.StringFlag{Name: "nodes", Usage: "have `N` nodes in all", DefaultText: "1"},
			&cli.StringFlag{Name: "masters", Usage: "run a master on the first `M` of them", DefaultText: "1"},
			&cli.BoolFlag{Name: "dry-run", Usage: "only show what would be done", DisableDefaultText: true},
			yesFlag(),
		},
		Action: up,
	}
}

func up(c *cli.Context) error {
	began := time.Now()
	syscall.Umask(0o022) // the nodes' folders must be open to pods' users
	cluster, wanted, err := findCluster(c)
	if err != nil {
		return err
	}
	for name, count := range map[string]*int{"nodes": &wanted.Nodes, "masters": &wanted.Masters} {
		if c.IsSet(name) {
			if *count, err = provision.ParseCount(c.String(name)); err != nil {
				return fmt.Errorf("--%s: %w", name, err)
			}
		}
	}
	if c.Bool("dry-run") {
		return showPlan(c, cluster, wanted)
	}
	if err := cluster.Up(c.Context, wanted, newProgress(c)); err != nil {
		return err
	}
	path, err := cluster.AddContext()
	fmt.Fprintf(c.App.Writer, "\nCluster %q is ready at %s after %.2f s.\n", cluster.Spec.Name, cluster.Server(), time.Since(began).Seconds())
	if err != nil {
		fmt.Fprintf(c.App.ErrWriter, "warning: it was not added to your kubeconfig: %v\nskiff kubeconfig --name %s prints one for it.\n", err, cluster.Spec.Name)
	} else {
		fmt.Fprintf(c.App.Writer, "It is the current context, %q, in %s.\n", cluster.Context(), path)
	}
	if err := cluster.CheckDirectWay(c.Context); err != nil {
		fmt.Fprintln(c.App.ErrWriter, "warning:", err)
	}
	_, err = fmt.Fprintf(c.App.Writer, "\nNext:\n  skiff get nodes\n  skiff apply -f FILE\n  %s\n", commandFor(cluster, "down"))
	return err
}

func showPlan(c *cli.Context, cluster *provision.Cluster, wanted provision.Spec) error {
	plan, err := cluster.Plan(c.Context, wanted, newProgress(c))
	table := newTable(c)
	for _, change := range plan {
		fmt.Fprintf(table, "%s:\t%s\n", change.Subject, change.Action)
	}
	if err == nil && len(plan) == 0 {
		fmt.Fprintf(table, "Cluster %q is as wanted; up would change nothing.\n", cluster.Spec.Name)
	}
	return errors.Join(table.Flush(), err)
}

func initCommand() *cli.Command {
	return &cli.Command{
		Name: "init", Usage: "Write a commented cluster.yaml", Args: true, ArgsUsage: "[FILE]",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "name", Usage: "the cluster's `NAME`", Value: provision.DefaultName},
			&cli.StringFlag{Name: "provider", Usage: "where machines come from: local, ssh, vagrant or gce", Value: provision.LocalProvider},
		},
		Action: func(c *cli.Context) error {
			if c.NArg() > 1 {
				return errors.New("name one file at most")
			}
			path := cmp.Or(c.Args().First(), "cluster.yaml")
			if err := provision.Init(path, c.String("name"), cmp.Or(c.String("provider"), provision.LocalProvider)); err != nil {
				return err
			}
			_, err := fmt.Fprintf(c.App.Writer, "Wrote %s. Edit it, and then run skiff up -f on it.\n", path)
			return err
		},
	}
}

func downCommand() *cli.Command {
	return &cli.Command{
		Name:  "down",
		Usage: "Stop a cluster and undo its changes to the host",
		Flags: []cli.Flag{
			fileFlag(), nameFlag(),
			&cli.BoolFlag{Name: "purge", Usage: "delete its data too", DisableDefaultText: true},
			yesFlag(),
		},
		Action: down,
	}
}

func down(c *cli.Context) error {
	cluster, described, err := findCluster(c)
	if err == nil {
		err = cluster.Matches(described)
	}
	if err != nil {
		return err
	}
	stop, outcome := cluster.Down, "is stopped. To resume it: "+commandFor(cluster, "up")
	if c.Bool("purge") {
		stop, outcome = cluster.Purge, "is deleted."
	}
	if err := stop(c.Context, newProgress(c)); err != nil {
		return err
	}
	if !cluster.Exists() {
		outcome = "does not exist, so there is nothing to stop."
	} else if c.Bool("purge") {
		if err := cluster.RemoveContext(); err != nil {
			fmt.Fprintln(c.App.ErrWriter, "warning: its context was not removed from your kubeconfig:", err)
		}
	}
	_, err = fmt.Fprintf(c.App.Writer, "Cluster %q %s\n", cluster.Spec.Name, outcome)
	return err
}

func kubeconfigCommand() *cli.Command {
	return &cli.Command{
		Name:  "kubeconfig",
		Usage: "Print a cluster's admin kubeconfig",
		Flags: []cli.Flag{fileFlag(), nameFlag()},
		Action: func(c *cli.Context) error {
			cluster, _, err := findCluster(c)
			if err != nil {
				return err
			}
			text, err := cluster.Kubeconfig()
			if !cluster.Exists() && !c.IsSet("name") && !c.IsSet("file") && units.Master.Installed() {
				text, err = ownMastersKubeconfig(c.Context)
			}
			if err == nil {
				_, err = c.App.Writer.Write(text)
			}
			return err
		},
	}
}

// ownMastersKubeconfig names the master as other machines reach it.
func ownMastersKubeconfig(ctx context.Context) ([]byte, error) {
	config, err := clientcmd.BuildConfigFromFlags("", units.AdminKubeconfig)
	if err != nil {
		return nil, fmt.Errorf("%w; run this again with sudo", err)
	}
	issuer, err := joining.NewIssuer(config)
	if err != nil {
		return nil, err
	}
	server, err := issuer.Server(ctx)
	if err != nil {
		return nil, err
	}
	return clientcmd.Write(pki.Credential{Certificate: config.CertData, Key: config.KeyData}.Kubeconfig(provision.DefaultName, server, config.CAData))
}

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:        "status",
		Usage:       "Show a cluster's health at a glance",
		Description: "Exits with 0 only if the API answers and every node is Ready.",
		Flags:       []cli.Flag{fileFlag(), nameFlag()},
		Action:      status,
	}
}

func status(c *cli.Context) error {
	cluster, _, err := findCluster(c)
	if err != nil {
		return err
	}
	if !cluster.Exists() && !c.IsSet("name") && !c.IsSet("file") && units.Agent.Installed() {
		return errors.New("skiff up made no cluster from this machine, which is a node; skiff doctor checks it, and skiff get nodes shows the others")
	}
	status, err := cluster.Status(c.Context)
	if err != nil {
		return err
	}
	table := newTable(c)
	fmt.Fprintf(table, "Cluster:\t%s\nAPI:\t%s\nData:\t%s\n\n", cluster.Spec.Name, cluster.Server(), cluster.Dir())
	fmt.Fprintln(table, "NODE\tROLE\tADDRESS\tSTATUS\tPODS READY")
	var problem error
	for _, node := range status.Nodes {
		role, pods := "node", "-"
		if node.Master {
			role = "master"
		}
		if node.State == provider.Ready {
			pods = fmt.Sprintf("%d/%d", node.ReadyPods, node.Pods)
		} else {
			problem = errors.New("not every node is Ready; " + commandFor(cluster, "up") + " starts stopped and unregistered nodes, and says what holds others back")
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", node.Name, role, node.Address, node.State, pods)
	}
	if status.Unscheduled > 0 {
		fmt.Fprintf(table, "\nPods waiting for a node: %d\n", status.Unscheduled)
	}
	if slices.ContainsFunc(status.Nodes, func(node provision.NodeStatus) bool { return node.State == provider.Stopping }) {
		problem = errors.New("the cluster is stopping, and waits for its pods to end")
	} else if !status.Running {
		problem = errors.New("the cluster is stopped; to resume it: " + commandFor(cluster, "up"))
	} else if status.APIError != nil {
		problem = fmt.Errorf("cannot ask the API: %w", status.APIError)
	}
	return errors.Join(table.Flush(), problem)
}

func newTable(c *cli.Context) *tabwriter.Writer {
	return tabwriter.NewWriter(c.App.Writer, 0, 0, 3, ' ', 0)
}
