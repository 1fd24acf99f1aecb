//go:build e2e

package clouds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"

	"skiff/internal/links"
)

// smallCloudVariable makes the test program a cloud controller manager, and names its cloud's folder.
const smallCloudVariable = "SKIFF_TEST_SMALL_CLOUD"

const smallBalancer = "198.18.200.1"

func runControllerManager(dir string) int {
	settings, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		log.Fatal(err)
	}
	cloud := func(*config.CompletedConfig) cloudprovider.Interface { return smallCloud(dir) }
	return cli.Run(app.NewCloudControllerManagerCommand(settings, cloud, app.DefaultInitFuncConstructors, names.CCMControllerAliases(), cliflag.NamedFlagSets{}, wait.NeverStop))
}

// smallCloud is a folder. Each file in instances/ holds a machine's address, and each in routes/ a
// pod range. Its routes, and the way to its one load balancer, are the throwaway host's.
type smallCloud string

func (s smallCloud) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {}
func (s smallCloud) LoadBalancer() (cloudprovider.LoadBalancer, bool)                  { return s, true }
func (s smallCloud) InstancesV2() (cloudprovider.InstancesV2, bool)                    { return s, true }
func (s smallCloud) Routes() (cloudprovider.Routes, bool)                              { return s, true }
func (s smallCloud) Instances() (cloudprovider.Instances, bool)                        { return nil, false }
func (s smallCloud) Zones() (cloudprovider.Zones, bool)                                { return nil, false }
func (s smallCloud) Clusters() (cloudprovider.Clusters, bool)                          { return nil, false }
func (s smallCloud) ProviderName() string                                              { return "small" }
func (s smallCloud) HasClusterID() bool                                                { return true }

func (s smallCloud) path(kind, name string) string { return filepath.Join(string(s), kind, name) }

func (s smallCloud) address(node string) (string, error) {
	text, err := os.ReadFile(s.path("instances", node))
	return string(text), err
}

func (s smallCloud) InstanceExists(_ context.Context, node *corev1.Node) (bool, error) {
	_, err := s.address(node.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return true, err
}

func (s smallCloud) InstanceShutdown(context.Context, *corev1.Node) (bool, error) { return false, nil }

// InstanceMetadata puts another internal address before the one that the node uses.
func (s smallCloud) InstanceMetadata(_ context.Context, node *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
	address, err := s.address(node.Name)
	return &cloudprovider.InstanceMetadata{
		ProviderID: "small://" + node.Name, InstanceType: "tiny", Zone: "here-a", Region: "here",
		NodeAddresses: []corev1.NodeAddress{
			{Type: corev1.NodeInternalIP, Address: "198.18.201.1"}, {Type: corev1.NodeInternalIP, Address: address},
			{Type: corev1.NodeExternalIP, Address: "198.18.202.1"}, {Type: corev1.NodeHostName, Address: node.Name + ".small.example.com"},
		},
	}, err
}

func (s smallCloud) ListRoutes(context.Context, string) (all []*cloudprovider.Route, err error) {
	files, err := os.ReadDir(s.path("routes", ""))
	for _, file := range files {
		destination, readErr := os.ReadFile(s.path("routes", file.Name()))
		all, err = append(all, &cloudprovider.Route{Name: file.Name(), TargetNode: types.NodeName(file.Name()), DestinationCIDR: string(destination)}), errors.Join(err, readErr)
	}
	return all, err
}

func hostRoute(destination, gateway string) *netlink.Route {
	return &netlink.Route{Dst: links.IPNet(netip.MustParsePrefix(destination)), Gw: net.ParseIP(gateway)}
}

func (s smallCloud) CreateRoute(_ context.Context, _, _ string, route *cloudprovider.Route) error {
	address, err := s.address(string(route.TargetNode))
	if err == nil {
		err = netlink.RouteReplace(hostRoute(route.DestinationCIDR, address))
	}
	if err != nil {
		return err
	}
	return os.WriteFile(s.path("routes", string(route.TargetNode)), []byte(route.DestinationCIDR), 0o644)
}

func (s smallCloud) DeleteRoute(_ context.Context, _ string, route *cloudprovider.Route) error {
	return errors.Join(netlink.RouteDel(hostRoute(route.DestinationCIDR, "")), os.Remove(s.path("routes", route.Name)))
}

func (s smallCloud) GetLoadBalancerName(_ context.Context, _ string, service *corev1.Service) string {
	return service.Name
}

func (s smallCloud) GetLoadBalancer(context.Context, string, *corev1.Service) (*corev1.LoadBalancerStatus, bool, error) {
	_, err := os.Stat(s.path("", "balancer"))
	return &corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{{IP: smallBalancer}}}, err == nil, nil
}

func (s smallCloud) EnsureLoadBalancer(ctx context.Context, name string, service *corev1.Service, nodes []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	status, _, _ := s.GetLoadBalancer(ctx, name, service)
	return status, s.UpdateLoadBalancer(ctx, name, service, nodes)
}

// UpdateLoadBalancer sends all to the first node by name that passes the health check, and fails while none does.
func (s smallCloud) UpdateLoadBalancer(_ context.Context, _ string, service *corev1.Service, nodes []*corev1.Node) error {
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	for _, node := range nodes {
		address := addressOf(node, corev1.NodeInternalIP)
		answer, err := http.Get(fmt.Sprintf("http://%s:%d/healthz", address, cmp.Or(service.Spec.HealthCheckNodePort, 10256)))
		if err == nil && answer.Body.Close() == nil && answer.StatusCode == http.StatusOK {
			return errors.Join(netlink.RouteReplace(hostRoute(smallBalancer+"/32", address)), os.WriteFile(s.path("", "balancer"), []byte(node.Name), 0o644))
		}
	}
	return api.NewRetryError("no node is healthy", 200*time.Millisecond)
}

func (s smallCloud) EnsureLoadBalancerDeleted(context.Context, string, *corev1.Service) error {
	return errors.Join(netlink.RouteDel(hostRoute(smallBalancer+"/32", "")), os.Remove(s.path("", "balancer")))
}
