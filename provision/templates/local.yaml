
# Nodes are namespaces on this machine. The others are ssh and vagrant.
provider: local

# All nodes. The first also runs the master.
nodes: 3

# Or, in place of nodes, one entry for each:
# machines:
#   - role: master
#   - name: database
#     labels: {disk: ssd}
#     taints: [dedicated=database:NoSchedule]

# The nodes' own addresses.
# node-range: 172.30.0.0/24
