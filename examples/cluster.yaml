# skiff up -f examples/cluster.yaml
name: demo
provider: local
nodes: 3
