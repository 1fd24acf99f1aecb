//go:build e2e

package machines

import (
	"fmt"
	"testing"

	"skiff/test/harness"
)

func TestASlipInTheFileDeletesNothing(t *testing.T) {
	t.Parallel()
	network := harness.NewNetwork(t)
	machines := network.Boot(harness.Prepared, "one", "two", "three", "four")
	one, three := machines[0], machines[2]
	o := newOperator(t, network, machines)
	write := func(list string) { o.write("cluster.yaml", "ssh: {user: admin}\nmachines: ["+list+"]", machines...) }
	const up, right = "skiff up -f cluster.yaml --yes", "'{one}', {host: db, name: two}"
	o.write(".ssh/config", "Host db\n  HostName {two}\n", machines...)
	write(right)
	o.run(up)
	c := connect(t, o.run("skiff kubeconfig"))
	three.Copy(harness.Program("skiff"), "/usr/local/bin/skiff")
	three.Run(fmt.Sprintf("skiff join %s --token %s", one.Address, c.skiff("token", "create", "--quiet")))
	const record = "cat .local/state/skiff/clusters/skiff/cluster.yaml"
	recorded := o.run(record)

	for list, complaint := range map[string]string{
		"'{one}', {host: 'admin@{one}', name: two}":                        "is this cluster's node one",
		right + ", {host: 'admin@{one}', name: extra, address: 192.0.2.9}": "is this cluster's node one",
		"'{one}', {host: '{four}', name: two}":                             "is another machine",
		"{host: '{four}', name: one}, {host: db, name: two}":               "is another machine",
		right + ", '{three}'":                                              "belongs to a cluster that skiff up did not create",
		right + ", {host: '{four}', name: three}":                          "already has a node",
	} {
		write(list)
		o.fails(up, complaint)
		same(t, "after "+list+", the record", recorded, o.run(record))
	}
	// Another spelling of the same machine is no slip.
	write("'{one}', 'admin@{two}'")
	o.run(up)
	write(right)
	o.run(up)

	// Another cluster's file may have the same name, as both have by default.
	for _, other := range []string{"machines: ['{four}']", "provider: vagrant"} {
		o.write("other.yaml", other, machines...)
		o.fails("skiff down -f other.yaml --purge --yes", "does not describe the cluster")
	}
	o.fails("skiff down --purge </dev/null", one.Address.String()+", db", "nothing was deleted")

	// A host's name may come to mean another machine.
	o.write(".ssh/config", "Host db\n  HostName {one}\n", machines...)
	write("'{one}'")
	contains(t, o.run(up), "is this cluster's node one, and was left alone")
	same(t, "the list of nodes", "node/one\nnode/three", c.skiff("get", "nodes", "-o", "name"))

	// Or its machine may have gone to another cluster.
	one.Run("skiff uninstall --purge --yes")
	one.Copy(harness.Program("skiff"), "/usr/local/bin/skiff")
	installMaster(t, one, "")
	contains(t, o.run("skiff down -f cluster.yaml --purge --yes"), "did not create, and was left alone")
	one.Run("skiff get node one")
}
