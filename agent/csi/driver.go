package csi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

// callTimeout is what drivers expect of the kubelet.
const callTimeout = 2 * time.Minute

// Driver is a connection to the node service of a driver. It serves one task, so that a
// driver which has been replaced meanwhile is found at once.
type Driver struct {
	spec.NodeClient
	conn         *grpc.ClientConn
	capabilities []*spec.NodeServiceCapability
}

// Connect reaches the driver at a socket. The caller closes it.
func Connect(ctx context.Context, endpoint string) (*Driver, error) {
	conn, err := dial(endpoint)
	if err != nil {
		return nil, err
	}
	d := &Driver{NodeClient: spec.NewNodeClient(conn), conn: conn}
	answer, err := d.NodeGetCapabilities(ctx, &spec.NodeGetCapabilitiesRequest{})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("ask the CSI driver at %s what it can do: %w", endpoint, err), conn.Close())
	}
	d.capabilities = answer.Capabilities
	return d, nil
}

// Close ends the connection.
func (d *Driver) Close() { _ = d.conn.Close() } // it fails only the second time

// Can reports whether the driver has a capability.
func (d *Driver) Can(wanted spec.NodeServiceCapability_RPC_Type) bool {
	return slices.ContainsFunc(d.capabilities, func(c *spec.NodeServiceCapability) bool { return c.GetRpc().GetType() == wanted })
}

// Refused reports whether a call has failed for certain. After other errors the driver may still be at work.
func Refused(err error) bool {
	return !slices.Contains([]codes.Code{codes.OK, codes.Canceled, codes.DeadlineExceeded, codes.Unavailable, codes.ResourceExhausted, codes.Aborted}, status.Code(err))
}

func dial(socket string) (*grpc.ClientConn, error) {
	bounded := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return invoke(ctx, method, request, reply, conn, options...)
	}
	// A socket appears a moment before it is listened on.
	soon := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 2, MaxDelay: 5 * time.Second}, MinConnectTimeout: 20 * time.Second}
	return grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUnaryInterceptor(bounded), grpc.WithConnectParams(soon))
}
