
# Nodes are virtual machines on this one.
provider: vagrant

# All nodes. The first also runs the master.
nodes: 2

# vagrant:
#   provider: libvirt                 # or virtualbox; the default is Vagrant's choice
#   box: bento/debian-12
#   cpus: 2
#   memory: 2048                      # MiB

# The private network.
# node-range: 192.168.56.0/24

# Skiff for Linux, unless this binary is the one.
# binaries:
#   amd64: skiff-linux-amd64
