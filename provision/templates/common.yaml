# Free ranges are chosen unless you name them. They cannot change later.
# pod-range: 10.244.0.0/16
# service-range: 10.96.0.0/16

# Tried in order, before the registry itself.
# registry-mirrors:
#   docker.io: [https://mirror.example.com]

# Manifests, or folders of them, that the master keeps applied.
# add-ons:
#   - monitoring.yaml

# Built-in add-ons to do without, as when you bring your own.
# disable: [ingress, loadbalancer, localvolumes]
