
# Nodes are instances in Google Compute Engine, and cost money until skiff down --purge.
provider: gce

# All nodes. The first also runs the master.
nodes: 3

gce:
  project: my-project
  zones: [europe-west1-b]
  # machine-type: e2-standard-2
  # master-machine-type: e2-standard-4  # the default follows the number of nodes
  # image: projects/debian-cloud/global/images/family/debian-12
  # disk-type: pd-balanced
  # disk-size: 50                       # GB
  # allow-from: [203.0.113.0/24]        # who may reach ssh and the API; the default is anyone
  # pod-addresses: routes               # or aliases

# The subnetwork.
# node-range: 172.30.0.0/24

# Skiff for Linux, unless this binary is the one.
# binaries:
#   amd64: skiff-linux-amd64
