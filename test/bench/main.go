// Command bench measures Skiff, and any other cluster with the same client code,
// and prints the ratios. docs/benchmarks.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"skiff/test/harness"
)

var (
	other    = flag.String("other", "", "`PROGRAM` that starts the cluster to compare with")
	only     = flag.String("only", "up,idle,pods,claims,density,api,scale,services", "which `PARTS` to run")
	idleFor  = flag.Duration("idle", time.Minute, "how long to watch an idle cluster")
	isolated = flag.Bool("isolated", false, "the caller has already made throwaway network, mount and PID namespaces")
)

func main() {
	flag.Parse()
	if !*isolated {
		harness.Enclose()
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func wanted(part string) bool { return slices.Contains(strings.Split(*only, ","), part) }

func run(ctx context.Context) (err error) {
	// On a disk, where /tmp may not be: fsync is part of what is measured.
	work, err := os.MkdirTemp("/var/tmp", "skiff-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	archive := filepath.Join(work, "image.tar")
	if err := writeImage(archive); err != nil {
		return err
	}
	systems := []system{&skiff{}}
	if *other != "" {
		systems = append(systems, driven{program: *other})
	}
	var results []figures
	for _, s := range systems {
		m := &measurement{system: s, work: work, archive: archive, figures: figures{}}
		if err := m.run(ctx); err != nil {
			return fmt.Errorf("%s: %w", s, err)
		}
		results = append(results, m.figures)
	}
	if len(results[0]) > 0 {
		err = report(os.Stdout, results)
	}
	if err != nil || !wanted("services") {
		return err
	}
	return compareProxies(ctx, os.Stdout, work, archive)
}

func writeImage(path string) error {
	tag, err := name.NewTag(harness.Image)
	if err != nil {
		return err
	}
	image, err := harness.NewImage(tag.TagStr())
	if err != nil {
		return err
	}
	return tarball.WriteToFile(path, tag, image)
}
