
# Machines that you can log in to, as root or with sudo and no password.
provider: ssh

# A host is [USER@]HOST[:PORT], or a name from ~/.ssh/config. Replace these.
machines:
  - host: one.example.com
    role: master
  - host: two.example.com
  - host: three.example.com
    # name: database                  # the default is the machine's host name
    # address: 192.0.2.13             # for other nodes; the default is the one that ssh reaches
    # labels: {disk: ssd}
    # taints: [dedicated=database:NoSchedule]

# These go before ~/.ssh/config.
# ssh:
#   user: admin
#   port: 22
#   key: ~/.ssh/id_ed25519
#   jump: admin@bastion.example.com
#   known-hosts: known_hosts
#   host-keys: accept-new             # the default, known, refuses a host that is not in known_hosts

# The master's name in your kubeconfig, if you cannot reach its address.
# api-host: cluster.example.com

# Skiff for machines of another architecture than this one.
# binaries:
#   arm64: skiff-linux-arm64
