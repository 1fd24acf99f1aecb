// Differential sends the same requests to Skiff and to another Kubernetes API
// server, and reports where their answers differ. It writes to both, so give it
// only clusters that you can throw away. See docs/differential.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
)

type options struct {
	reference, skiff      string
	manifests             string
	kinds, suites, fields *regexp.Regexp
	seed                  uint64
	mutations, values     int
	depth, examples       int
	warnings              bool
}

func parseOptions(args []string) (options, error) {
	all := regexp.MustCompile("")
	o := options{kinds: all, suites: all, fields: all}
	pattern := func(target **regexp.Regexp) func(string) error {
		return func(text string) (err error) {
			*target, err = regexp.Compile("^(" + text + ")$")
			return err
		}
	}
	flags := flag.NewFlagSet("differential", flag.ContinueOnError)
	flags.StringVar(&o.reference, "reference", "", "kubeconfig of the Kubernetes cluster to compare with")
	flags.StringVar(&o.skiff, "skiff", "", "kubeconfig of the Skiff cluster (default: a master started for the run)")
	flags.StringVar(&o.manifests, "manifests", "", "folder of YAML and JSON manifests, searched recursively")
	flags.Func("kinds", "regular expression for the kinds to try (default all)", pattern(&o.kinds))
	flags.Func("suites", "regular expression for the suites to run (default all)", pattern(&o.suites))
	flags.Func("fields", "regular expression for the fields of the samples to change (default all)", pattern(&o.fields))
	flags.Uint64Var(&o.seed, "seed", 1, "seed for the choice of fields and values")
	flags.IntVar(&o.mutations, "mutations", 8, "mutations, and as many updates, of each manifest")
	flags.IntVar(&o.values, "values", 1, "values to try in each field of each kind")
	flags.IntVar(&o.depth, "depth", 20, "how many levels to go into what the samples lack")
	flags.IntVar(&o.examples, "examples", 1, "cases to show for each distinct difference")
	flags.BoolVar(&o.warnings, "warnings", false, "also compare whether an answer carries warnings")
	return o, flags.Parse(args)
}

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "differential:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) (err error) {
	o, err := parseOptions(args)
	if err != nil {
		return err
	}
	if o.reference == "" {
		return errors.New("-reference must name the kubeconfig of a Kubernetes cluster that you can throw away")
	}
	if o.skiff == "" {
		var stop func() error
		if o.skiff, stop, err = startMaster(ctx); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, stop()) }()
	}
	reference, err := connect(o.reference)
	if err != nil {
		return err
	}
	skiff, err := connect(o.skiff)
	if err != nil {
		return err
	}
	r := newReport(o)
	if err := (&session{options: o, servers: []*server{reference, skiff}, judge: r.add}).run(ctx); err != nil {
		return err
	}
	return r.finish(out)
}
