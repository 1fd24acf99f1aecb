package nodeapi

import (
	"fmt"
	"maps"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/common/expfmt"

	"skiff/agent/cri"
)

const nano = 1e-9

// exposition is samples in Prometheus' text format, by family.
type exposition map[string][]string

func (e exposition) put(name, labels, value string) {
	if labels != "" {
		labels = "{" + labels + "}"
	}
	e[name] = append(e[name], name+labels+" "+value+"\n")
}

func (e exposition) add(name, labels string, value float64, from usage) {
	e.put(name, labels, fmt.Sprintf("%g %d", value, from.CPU.Time.UnixMilli()))
}

func (e exposition) send(w http.ResponseWriter) error {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(e)) {
		kind := "gauge"
		if strings.HasSuffix(name, "_total") {
			kind = "counter"
		}
		fmt.Fprintf(&text, "# TYPE %s %s\n%s", name, kind, strings.Join(e[name], ""))
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4")
	return write(w, text.String())
}

func (e exposition) addUsage(scope, labels string, u usage) {
	e.add(scope+"_cpu_usage_seconds_total", labels, float64(u.measured.CPUNanoseconds)*nano, u)
	e.add(scope+"_memory_working_set_bytes", labels, float64(u.measured.WorkingSetBytes), u)
}

func (e exposition) addStart(labels string, container containerStats) {
	e.add("container_start_time_seconds", labels, float64(container.StartTime.UnixNano())*nano, container.usage)
}

func (p podStats) labels() string {
	return fmt.Sprintf("namespace=%q,pod=%q", p.PodRef.Namespace, p.PodRef.Name)
}

// ownMetrics is what dashboards find their nodes by, and count pods with.
func (s *Server) ownMetrics(w http.ResponseWriter, _ *http.Request) error {
	running, containers := s.Pods.Running(), 0
	for _, pod := range running {
		containers += len(pod.Containers)
	}
	e := exposition{}
	e.put("kubelet_node_name", fmt.Sprintf("node=%q", s.NodeName), "1")
	e.put("kubelet_running_pods", "", strconv.Itoa(len(running)))
	e.put("kubelet_running_containers", `container_state="running"`, strconv.Itoa(containers))
	s.Pods.Persistent.Measure()
	shown := map[claimReference]bool{}
	for _, pod := range running {
		for _, volume := range s.persistentStats(pod.Pod) {
			if volume.Claim != nil && !shown[*volume.Claim] {
				shown[*volume.Claim] = true
				e.addClaim(volume)
			}
		}
	}
	families, err := s.Metrics.Gather()
	if err == nil {
		err = e.send(w)
	}
	for _, family := range families {
		if err == nil {
			_, err = expfmt.MetricFamilyToText(w, family)
		}
	}
	return err
}

func (e exposition) addClaim(volume volumeStats) {
	labels := fmt.Sprintf("namespace=%q,persistentvolumeclaim=%q", volume.Claim.Namespace, volume.Claim.Name)
	for name, value := range map[string]int64{
		"capacity_bytes": volume.CapacityBytes, "available_bytes": volume.AvailableBytes, "used_bytes": volume.UsedBytes,
		"inodes": volume.Inodes, "inodes_free": volume.InodesFree, "inodes_used": volume.InodesUsed,
	} {
		e.put("kubelet_volume_stats_"+name, labels, strconv.FormatInt(value, 10))
	}
}

func (s *Server) probeMetrics(w http.ResponseWriter, _ *http.Request) error {
	e, words := exposition{}, map[bool]string{true: "successful", false: "failed"}
	for _, running := range s.Pods.Running() {
		for result, count := range running.Probes() {
			e.put("prober_probe_total", fmt.Sprintf("container=%q,namespace=%q,pod=%q,pod_uid=%q,probe_type=%q,result=%q",
				result.Container, running.Pod.Namespace, running.Pod.Name, running.Pod.UID, result.Kind, words[result.Passed]), strconv.Itoa(count))
		}
	}
	return e.send(w)
}

// resourceMetrics is what metrics-server reads.
func (s *Server) resourceMetrics(w http.ResponseWriter, _ *http.Request) error {
	all, err := s.measure()
	if err != nil {
		return err
	}
	e := exposition{}
	e.addUsage("node", "", all.Node.usage)
	for _, pod := range all.Pods {
		e.addUsage("pod", pod.labels(), pod.usage)
		for _, container := range pod.Containers {
			labels := fmt.Sprintf("container=%q,%s", container.Name, pod.labels())
			e.addUsage("container", labels, container.usage)
			e.addStart(labels, container)
		}
	}
	return e.send(w)
}

// containerMetrics is the part of cAdvisor's metrics that dashboards are built on.
func (s *Server) containerMetrics(w http.ResponseWriter, _ *http.Request) error {
	all, err := s.measure()
	if err != nil {
		return err
	}
	s.addDisks(&all)
	e, node := exposition{}, all.Node.usage
	e.add("machine_cpu_cores", "", float64(runtime.NumCPU()), node)
	e.add("machine_memory_bytes", "", float64(node.Memory.WorkingSetBytes+node.Memory.AvailableBytes), node)
	e.addUsage("container", `id="/"`, node)
	for _, pod := range all.Pods {
		e.addGroup(fmt.Sprintf("id=%q,%s", pod.group, pod.labels()), pod.usage)
		if pod.Network != nil {
			labels := fmt.Sprintf("id=%q,interface=%q,%s", pod.group, pod.Network.Name, pod.labels())
			e.addLink("container_network_receive", labels, pod.Network.traffic.Received, pod.usage)
			e.addLink("container_network_transmit", labels, pod.Network.traffic.Sent, pod.usage)
		}
		for _, container := range pod.Containers {
			labels := fmt.Sprintf("container=%q,id=%q,image=%q,name=%q,%s", container.Name, container.group, container.run.Image, container.run.ID, pod.labels())
			e.addGroup(labels, container.usage)
			e.add("container_fs_usage_bytes", labels, float64(container.Rootfs.UsedBytes), container.usage)
			e.add("container_fs_limit_bytes", labels, float64(container.Rootfs.CapacityBytes), container.usage)
			e.addStart(labels, container)
		}
	}
	return e.send(w)
}

func (e exposition) addGroup(labels string, u usage) {
	e.addUsage("container", labels, u)
	e.add("container_memory_usage_bytes", labels, float64(u.measured.MemoryBytes), u)
	e.add("container_memory_rss", labels, float64(u.measured.ResidentBytes), u)
	e.add("container_memory_cache", labels, float64(u.measured.CacheBytes), u)
	if u.measured.Periods > 0 {
		e.add("container_cpu_cfs_periods_total", labels, float64(u.measured.Periods), u)
		e.add("container_cpu_cfs_throttled_periods_total", labels, float64(u.measured.ThrottledPeriods), u)
		e.add("container_cpu_cfs_throttled_seconds_total", labels, float64(u.measured.ThrottledNanoseconds)*nano, u)
	}
}

func (e exposition) addLink(prefix, labels string, counts cri.LinkCounts, u usage) {
	e.add(prefix+"_bytes_total", labels, float64(counts.Bytes), u)
	e.add(prefix+"_packets_total", labels, float64(counts.Packets), u)
	e.add(prefix+"_errors_total", labels, float64(counts.Errors), u)
	e.add(prefix+"_packets_dropped_total", labels, float64(counts.Dropped), u)
}
