package master

import "net/netip"

// Config holds the master's settings. Only DataDir is required.
type Config struct {
	// DataDir holds etcd, the keys and admin.kubeconfig.
	DataDir string
	// Listen is the API server's address.
	Listen string
	// AdvertiseAddress is where pods and nodes reach the API. The default is
	// Listen's address if it names one, and otherwise the machine's own.
	AdvertiseAddress netip.Addr
	// ExtraHosts are further names and addresses for the serving certificate.
	ExtraHosts []string
	// ServiceRange supplies cluster IPs. It cannot change once used.
	ServiceRange netip.Prefix
	// PodRange is split into one /24 for each node.
	PodRange netip.Prefix
	// Ready, if set, is called once the API serves and pods can be admitted.
	Ready func()
}

// Defaults for Config.
const (
	DefaultListen       = ":6443"
	DefaultServiceRange = "10.96.0.0/16"
	DefaultPodRange     = "10.244.0.0/16"
)

// AdminKubeconfig is the name of the file that the master writes in DataDir.
const AdminKubeconfig = "admin.kubeconfig"
