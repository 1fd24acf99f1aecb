package standin

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
)

// knownPermissions are those of Google's that bear on the simulated resources.
const knownPermissions = `compute\.(` +
	`(addresses|disks|firewalls|forwardingRules|httpHealthChecks|instances|networks|routes|subnetworks|targetPools)\.(create|delete|get|list)|` +
	`(disks|firewalls|forwardingRules|httpHealthChecks|instances|networks|subnetworks|targetPools)\.update|` +
	`(addresses|disks|forwardingRules|httpHealthChecks|instances|networks|subnetworks|targetPools)\.use|` +
	`(disks|httpHealthChecks|instances)\.useReadOnly|(networks|subnetworks)\.useExternalIp|networks\.updatePolicy|forwardingRules\.setTarget|` +
	`instances\.(start|stop|getGuestAttributes|set(DeletionProtection|Labels|MachineType|Metadata|ServiceAccount|Tags))|` +
	`targetPools\.(add|remove)(HealthCheck|Instance)|(global|region|zone)Operations\.(delete|get|list)|(regions|zones|machineTypes)\.(get|list)|projects\.get)`

// permissionsFor is what a method needs, apart from the resources that its body refers to.
func permissionsFor(r *request) []string {
	service, _, _ := strings.Cut(r.Method, ".")
	action := cmp.Or(map[string]string{"insert": "create", "patch": "update", "aggregatedList": "list", "wait": "get"}[r.verb], r.verb)
	needed := []string{service + "." + r.collection + "." + action}
	if (r.collection == "firewalls" || r.collection == "routes") && action != "get" && action != "list" {
		needed = append(needed, "compute.networks.updatePolicy")
	}
	return needed
}

// authorize takes a while to honour a new binding. It fails the test if the caller has a role, and that is too narrow.
func (c *Cloud) authorize(r *request, needed ...string) error {
	if r.Caller == Operator {
		return nil
	}
	var held []string
	if c.access.hasHeard(r.collection, r.Caller) {
		held = c.access.permissionsOf(r.Caller)
	}
	for _, permission := range needed {
		if !slices.Contains(held, permission) {
			if held != nil {
				c.complain("%s lacks %s, for %s", r.Caller, permission, r.Method)
			}
			return refuse(http.StatusForbidden, "forbidden", "Required '%s' permission for 'projects/%s/%s'", permission, Project, r.Path)
		}
	}
	return nil
}

func (a *access) permissionsOf(email string) (held []string) {
	for _, binding := range a.bindings {
		if role := a.roles[binding.Role]; role != nil && !role.Deleted && slices.Contains(binding.Members, "serviceAccount:"+email) {
			held = append(held, role.IncludedPermissions...)
		}
	}
	return held
}

// Permissions are what custom roles let an account do.
func (c *Cloud) Permissions(email string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.access.permissionsOf(email)
}
