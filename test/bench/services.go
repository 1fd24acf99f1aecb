package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/internal/enclosure"
)

var (
	serviceCounts = flag.String("services", "10,1000,10000", "the `NUMBERS` of Services to measure at, in rising order")
	proxyModes    = flag.String("proxy-modes", "iptables,nftables", "the `MODES` to run the other cluster's kube-proxy in")
)

const (
	endpointChanges = 21
	// Connections are made in rounds, so that one busy moment cannot move the median.
	connectionRounds, connectionsPerRound = 20, 250
	// breather lets a proxy finish what it does after its rules are in place.
	breather = 100 * time.Millisecond
	// stride is a prime, so its multiples visit every Service, out of order.
	stride = 7919

	changeTarget, growthLimit = 2, 1.2
)

// proxyFigures are the medians with one number of Services.
type proxyFigures struct{ change, connect time.Duration }

// compareProxies measures Skiff's Service proxy, and the other cluster's in each mode.
func compareProxies(ctx context.Context, out io.Writer, work, archive string) error {
	var counts []int
	for text := range strings.SplitSeq(*serviceCounts, ",") {
		count, err := strconv.Atoi(text)
		if counts = append(counts, count); err != nil || count < 1 || !slices.IsSorted(counts) {
			return fmt.Errorf("-services takes positive numbers in rising order, not %q", *serviceCounts)
		}
	}
	systems := []system{&skiff{}}
	if *other != "" {
		for mode := range strings.SplitSeq(*proxyModes, ",") {
			systems = append(systems, driven{program: *other, proxyMode: mode})
		}
	}
	results := make([][]proxyFigures, len(systems))
	for i, s := range systems {
		m := &measurement{system: s, work: work, archive: archive}
		if err := m.withCluster(ctx, oneNode, func(ctx context.Context, c *cluster) (err error) {
			results[i], err = m.proxy(ctx, c, counts)
			return err
		}); err != nil {
			return fmt.Errorf("%s: %w", s, err)
		}
	}
	return reportProxies(out, systems, counts, results)
}

func (m *measurement) proxy(ctx context.Context, c *cluster, counts []int) (found []proxyFigures, err error) {
	if err := m.system.load(c.dir, m.archive); err != nil {
		return nil, err
	}
	probe, err := c.newProbe(ctx)
	if err != nil {
		return nil, err
	}
	defer probe.close()
	services := &serviceSet{cluster: c, probe: probe}
	// Only this thread is in the client pod's network, and the API client dials from others.
	err = enclosure.OnSpareThread(func() error {
		if err := probe.becomeClient(); err != nil {
			return err
		}
		for _, count := range counts {
			began := time.Now()
			if err := services.growTo(ctx, count); err != nil {
				return err
			}
			loaded := time.Since(began)
			change, changeErr := services.timeChanges(ctx)
			connect, err := services.timeConnections()
			if err = errors.Join(changeErr, err); err != nil {
				return err
			}
			found = append(found, proxyFigures{median(change), median(connect)})
			fmt.Fprintf(os.Stderr, "%s: %d Services, all served after %.1f s: a change takes %v (%v to %v), a connection %v\n",
				m.system, count, loaded.Seconds(), median(change), slices.Min(change), slices.Max(change), median(connect))
		}
		return nil
	})
	return found, err
}

// serviceSet is the Services made so far. Each has no selector, and one slice with one endpoint.
type serviceSet struct {
	*cluster
	probe    *probe
	services []benchService
}

type benchService struct {
	address netip.Addr
	slice   *discoveryv1.EndpointSlice
	// backend says which of the probe's two is its endpoint.
	backend int
}

// growTo returns once every Service answers.
func (s *serviceSet) growTo(ctx context.Context, count int) error {
	before := len(s.services)
	s.services = append(s.services, make([]benchService, count-before)...)
	if _, err := rate(count-before, func(index int) error { return s.create(ctx, before+index) }); err != nil {
		return err
	}
	for _, service := range s.services {
		for {
			_, _, err := s.probe.connect(service.address)
			if err == nil {
				break
			}
			if ctx.Err() != nil {
				return fmt.Errorf("the Service %s never answered: %w", service.slice.Name, err)
			}
			time.Sleep(breather)
		}
	}
	time.Sleep(time.Second + time.Duration(count)*300*time.Microsecond)
	return nil
}

func (s *serviceSet) create(ctx context.Context, index int) error {
	name := fmt.Sprint("service-", index)
	service, err := s.client.CoreV1().Services(namespace).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: probePort}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	made := &s.services[index]
	if made.address, err = netip.ParseAddr(service.Spec.ClusterIP); err != nil {
		return err
	}
	made.slice, err = s.client.DiscoveryV1().EndpointSlices(namespace).Create(ctx, &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name, discoveryv1.LabelManagedBy: "bench"}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   s.endpoints(made.backend),
		Ports:       []discoveryv1.EndpointPort{{Port: new(int32(probePort))}},
	}, metav1.CreateOptions{})
	return err
}

func (s *serviceSet) endpoints(backend int) []discoveryv1.Endpoint {
	pod := s.probe.backends[backend].pod
	return []discoveryv1.Endpoint{{Addresses: []string{pod.Status.PodIP}, NodeName: &pod.Spec.NodeName, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}}
}

func (s *serviceSet) pick(turn int) *benchService { return &s.services[turn*stride%len(s.services)] }

func (s *serviceSet) timeChanges(ctx context.Context) (times []time.Duration, err error) {
	for turn := range endpointChanges {
		took, err := s.timeChange(ctx, s.pick(turn))
		if err != nil {
			return nil, err
		}
		times = append(times, took)
		time.Sleep(breather + min(took, time.Second))
	}
	return times, nil
}

// timeChange measures from sending a slice with the other backend until a connection reaches that.
func (s *serviceSet) timeChange(ctx context.Context, service *benchService) (time.Duration, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	service.backend = 1 - service.backend
	service.slice.Endpoints = s.endpoints(service.backend)
	written := make(chan error, 1)
	began := time.Now()
	go func() {
		var err error
		if service.slice, err = s.client.DiscoveryV1().EndpointSlices(namespace).Update(ctx, service.slice, metav1.UpdateOptions{}); err != nil {
			fail(err)
		}
		written <- err
	}()
	for ctx.Err() == nil {
		reached, _, err := s.probe.connect(service.address)
		took := time.Since(began)
		if err == nil && reached == service.backend {
			return took, <-written
		}
		// Often enough to be right within 2%, and no more: the cluster needs the cores.
		pause(max(100*time.Microsecond, took/50))
	}
	return 0, fmt.Errorf("the new endpoint of %s got no packet: %w", service.address, context.Cause(ctx))
}

func (s *serviceSet) timeConnections() (times []time.Duration, err error) {
	for range connectionRounds {
		for range connectionsPerRound {
			service := s.pick(len(times))
			reached, took, err := s.probe.connect(service.address)
			if err == nil && reached != service.backend {
				err = errors.New("it led to an endpoint that was removed")
			}
			if err != nil {
				return nil, fmt.Errorf("connect to %s: %w", service.address, err)
			}
			times = append(times, took)
		}
		time.Sleep(breather / 2)
	}
	return times, nil
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

// reportProxies takes Skiff's figures first.
func reportProxies(out io.Writer, systems []system, counts []int, results [][]proxyFigures) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	line := func(work string, cell func(own []proxyFigures) string, verdict string) {
		fmt.Fprint(table, work)
		for _, figures := range results {
			fmt.Fprint(table, "\t", cell(figures))
		}
		fmt.Fprintln(table, "\t"+verdict)
	}
	verdicts := map[bool]string{true: "met", false: "missed"}
	fmt.Fprint(table, "\nServices")
	for _, s := range systems {
		fmt.Fprint(table, "\t", s)
	}
	fmt.Fprintln(table, "\tTarget")
	for i, count := range counts {
		verdict, ratio := "", math.Inf(1)
		for _, others := range results[1:] {
			ratio = min(ratio, others[i].change.Seconds()/results[0][i].change.Seconds())
			verdict = fmt.Sprintf("%dx the better mode: %.1fx, %s", changeTarget, ratio, verdicts[ratio >= changeTarget])
		}
		line(fmt.Sprint("Endpoint change to first packet, ", count), func(own []proxyFigures) string { return fmt.Sprintf("%.1f ms", own[i].change.Seconds()*1e3) }, verdict)
	}
	for i, count := range counts {
		line(fmt.Sprint("Connection set-up, ", count), func(own []proxyFigures) string { return fmt.Sprintf("%.1f µs", own[i].connect.Seconds()*1e6) }, "")
	}
	if last := len(counts) - 1; last > 0 {
		growth := func(own []proxyFigures) float64 { return own[last].connect.Seconds() / own[0].connect.Seconds() }
		line(fmt.Sprintf("Set-up at %d against %d", counts[last], counts[0]), func(own []proxyFigures) string { return fmt.Sprintf("%.2fx", growth(own)) },
			fmt.Sprintf("at most %.1fx, %s", growthLimit, verdicts[growth(results[0]) <= growthLimit]))
	}
	return table.Flush()
}
