package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"skiff/test/harness"
)

const (
	starts = 5
	// settling lets a cluster finish what it does after its start.
	settling = 20 * time.Second
	patience = 10 * time.Minute
)

// measurement takes one system through the parts.
type measurement struct {
	system        system
	work, archive string
	figures       figures
}

// cluster is one that is up.
type cluster struct {
	dir    string
	client kubernetes.Interface
	took   time.Duration
	// before are the processes that are not the cluster's.
	before map[int]string
}

func (m *measurement) run(ctx context.Context) error {
	var errs []error
	on := func(needed level, measure func(context.Context, *cluster) error) {
		if errors.Join(errs...) == nil {
			errs = append(errs, m.withCluster(ctx, needed, measure))
		}
	}
	if wanted("api") {
		on(apiOnly, m.requests)
	}
	if wanted("scale") {
		on(controlPlane, m.scale(scheduling, scheduledPods, false))
		on(controlPlane, m.scale(constrained, scheduledPods, true))
	}
	if wanted("growth") {
		for i, which := range growth {
			on(controlPlane, m.scale(which, []int{scheduledPods / 10, scheduledPods * 10}[i%2], i >= 2))
		}
	}
	if wanted("up") {
		var times []time.Duration
		for range starts {
			on(oneNode, func(_ context.Context, c *cluster) error {
				times = append(times, c.took)
				m.record(coldUp, medianMilliseconds(times))
				return nil
			})
		}
	}
	if wanted("idle") || wanted("pods") {
		on(oneNode, m.node)
	}
	if _, isSkiff := m.system.(*skiff); isSkiff && wanted("claims") { // another cluster may have no default class
		on(oneNode, m.claims)
	}
	if wanted("density") {
		on(oneNode, m.density)
	}
	return errors.Join(errs...)
}

func (m *measurement) record(which row, value float64) {
	m.figures[which] = value
	fmt.Fprintf(os.Stderr, "%s: %s: %.1f %s\n", m.system, which.work, value, which.unit)
}

func (m *measurement) withCluster(ctx context.Context, needed level, measure func(context.Context, *cluster) error) (err error) {
	c := &cluster{before: harness.Processes()}
	if c.dir, err = os.MkdirTemp(m.work, ""); err != nil {
		return err
	}
	if err := errors.Join(ctx.Err(), m.system.prepare(c.dir)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.system.down(c.dir)) }()
	began := time.Now()
	kubeconfig, err := m.system.up(c.dir, needed)
	if c.took = time.Since(began); err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	config.QPS, config.ContentType, config.DisableCompression, config.WarningHandler = -1, runtime.ContentTypeProtobuf, true, rest.NoWarnings{}
	if c.client, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return measure(ctx, c)
}

func (m *measurement) node(ctx context.Context, c *cluster) error {
	if wanted("idle") {
		if err := m.idle(ctx, c); err != nil {
			return err
		}
	}
	if !wanted("pods") {
		return nil
	}
	if err := m.system.load(c.dir, m.archive); err != nil {
		return err
	}
	return m.pods(ctx, c)
}

func medianMilliseconds(times []time.Duration) float64 {
	return median(times).Seconds() * 1000
}
