package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"skiff/provision"
)

func apiFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "name", Usage: "use the cluster with this `NAME`, not the kubeconfig's current one"},
		&cli.StringFlag{Name: "kubeconfig", Usage: "the kubeconfig `FILE`"},
		&cli.StringFlag{Name: "context", Usage: "the kubeconfig's `CONTEXT`"},
	}
}

func imageCommand() *cli.Command {
	return &cli.Command{
		Name:  "image",
		Usage: "Load and list the images on a cluster's nodes",
		Subcommands: []*cli.Command{
			{Name: "load", Usage: "Load an OCI or Docker archive onto every node; - is standard input", Args: true, ArgsUsage: "FILE...", Flags: apiFlags(), Action: loadImages},
			{Name: "ls", Aliases: []string{"list"}, Usage: "List images", Flags: apiFlags(), Action: listImages},
		},
	}
}

// apiConfig follows kubectl's rules. Without any kubeconfig, as under sudo, it
// takes this machine's master, or else the default cluster.
func apiConfig(c *cli.Context) (*rest.Config, error) {
	if !c.IsSet("name") {
		adoptOwnMaster()
		rules := clientcmd.NewDefaultClientConfigLoadingRules()
		rules.ExplicitPath = c.String("kubeconfig")
		overrides := &clientcmd.ConfigOverrides{CurrentContext: c.String("context")}
		config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
		if !clientcmd.IsEmptyConfig(err) || c.IsSet("kubeconfig") {
			return config, err
		}
	}
	cluster, _, err := findCluster(c)
	if err != nil {
		return nil, err
	}
	return cluster.RESTConfig()
}

func loadImages(c *cli.Context) error {
	paths := c.Args().Slice()
	if len(paths) == 0 {
		return errors.New("name the archives: skiff image load FILE")
	}
	config, err := apiConfig(c)
	if err != nil {
		return err
	}
	for _, path := range paths {
		archive, size, err := openArchive(path)
		if err != nil {
			return err
		}
		answers, err := provision.LoadImages(c.Context, config, archive, size)
		for _, row := range imageRows(answers) {
			fmt.Fprintf(c.App.Writer, "Loaded %s onto %s\n", cmp.Or(row.name, row.id), strings.Join(row.nodes, ", "))
		}
		if err = errors.Join(err, archive.Close()); err != nil {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	return nil
}

// openArchive returns a file that every node's upload can read at its own pace.
func openArchive(path string) (file *os.File, size int64, err error) {
	if file = os.Stdin; path != "-" {
		if file, err = os.Open(path); err != nil {
			return nil, 0, err
		}
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		return file, info.Size(), nil
	}
	spool, err := os.CreateTemp("", "skiff-image-")
	if err == nil {
		err = os.Remove(spool.Name())
	}
	if err == nil {
		size, err = io.Copy(spool, struct{ io.Reader }{file})
	}
	return spool, size, errors.Join(err, file.Close())
}

func listImages(c *cli.Context) error {
	config, err := apiConfig(c)
	if err != nil {
		return err
	}
	answers, err := provision.ListImages(c.Context, config)
	if len(answers) == 0 {
		return err
	}
	table := newTable(c)
	fmt.Fprintln(table, "IMAGE\tID\tSIZE\tNODES")
	for _, row := range imageRows(answers) {
		fmt.Fprintf(table, "%s\t%.12s\t%.1f MB\t%d/%d\n", cmp.Or(row.name, "<none>"), strings.TrimPrefix(row.id, "sha256:"), float64(row.size)/1e6, len(row.nodes), len(answers))
	}
	return errors.Join(table.Flush(), err)
}

type imageRow struct {
	name, id string
	size     int64
	nodes    []string
}

// imageRows has a row for each name of each image, by name.
func imageRows(answers []provision.NodeImages) []imageRow {
	rows := map[string]imageRow{}
	for _, answer := range answers {
		for _, image := range answer.Images {
			if len(image.Names) == 0 {
				image.Names = []string{""}
			}
			for _, name := range image.Names {
				key := name + " " + image.ID
				rows[key] = imageRow{name, image.ID, image.Size, append(rows[key].nodes, answer.Node)}
			}
		}
	}
	var sorted []imageRow
	for _, key := range slices.Sorted(maps.Keys(rows)) {
		sorted = append(sorted, rows[key])
	}
	return sorted
}
