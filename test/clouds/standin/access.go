package standin

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	manager "google.golang.org/api/cloudresourcemanager/v1"
	"google.golang.org/api/iam/v1"
)

const accountDomain = "@" + Project + ".iam.gserviceaccount.com"

// access is IAM's and Resource Manager's part of the project.
type access struct {
	// accounts are by address, and roles by their full name.
	accounts map[string]*iam.ServiceAccount
	roles    map[string]*iam.Role
	bindings []*manager.Binding
	audits   []*manager.AuditConfig
	// revision is the policy's etag, and serial makes all other etags and IDs.
	revision, serial int
	// heard holds the name of a service or a collection with each new account or role that it has been asked about.
	heard map[[2]string]bool
}

// newAccess has a policy with the things that a careless rewrite loses.
func newAccess() access {
	return access{
		accounts: map[string]*iam.ServiceAccount{Operator: {Email: Operator}}, roles: map[string]*iam.Role{}, heard: map[[2]string]bool{},
		audits: []*manager.AuditConfig{{Service: "allServices", AuditLogConfigs: []*manager.AuditLogConfig{{LogType: "ADMIN_READ"}}}},
		bindings: []*manager.Binding{
			{Role: "roles/owner", Members: []string{"serviceAccount:" + Operator}},
			{Role: "roles/viewer", Members: []string{"group:auditors@example.com"}, Condition: &manager.Expr{Title: "expires", Expression: `request.time < timestamp("2040-01-01T00:00:00Z")`}},
		},
	}
}

// Grant adds a binding to the project's policy, as someone else might at any moment.
func (c *Cloud) Grant(role, member string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.access.bindings = append(c.access.bindings, &manager.Binding{Role: role, Members: []string{member}})
	c.access.revision++
}

// contents leaves out deleted roles, which Google keeps for some weeks whatever one does.
func (a *access) contents() map[string]string {
	all := map[string]string{"policy/audits": string(encode(a.audits))}
	for email, account := range a.accounts {
		all["serviceAccounts/"+email] = string(encode(account))
	}
	for name, role := range a.roles {
		if !role.Deleted {
			all[pathOf(name)] = string(encode(role))
		}
	}
	for _, binding := range a.bindings {
		for _, member := range binding.Members {
			all["policy/"+binding.Role+"/"+member] = string(encode(binding.Condition))
		}
	}
	return all
}

// hasHeard is false the first time, since IAM is only eventually consistent.
func (a *access) hasHeard(service, of string) bool {
	heard := a.heard[[2]string{service, of}]
	a.heard[[2]string{service, of}] = true
	return heard
}

func (a *access) knowsAccount(email, service string) bool {
	account := a.accounts[email]
	return email == Operator || account != nil && a.hasHeard(service, account.UniqueId)
}

func etag(number int) string { return base64.StdEncoding.EncodeToString([]byte(strconv.Itoa(number))) }

func badArgument(format string, args ...any) error {
	return refuse(http.StatusBadRequest, "INVALID_ARGUMENT", format, args...)
}

var errConcurrent = refuse(http.StatusConflict, "ABORTED", "There were concurrent policy changes. Please retry the whole read-modify-write with exponential backoff.")

func (a *access) answer(r *request) (json.RawMessage, error) {
	a.serial++
	switch r.collection + "." + r.verb {
	case "serviceAccounts.create":
		return a.createAccount(decode[iam.CreateServiceAccountRequest](r.body))
	case "serviceAccounts.get", "serviceAccounts.delete":
		return a.answerForAccount(r)
	case "roles.create":
		return a.createRole(decode[iam.CreateRoleRequest](r.body))
	case "roles.get", "roles.patch", "roles.delete", "roles.undelete":
		return a.answerForRole(r)
	case "projects.getIamPolicy":
		return a.policy(cmp.Or(decode[manager.GetIamPolicyRequest](r.body).Options, &manager.GetPolicyOptions{}).RequestedPolicyVersion), nil
	case "projects.setIamPolicy":
		err := a.setPolicy(decode[manager.SetIamPolicyRequest](r.body))
		return a.policy(3), err
	}
	return nil, errNotSimulated
}

func (a *access) createAccount(wanted *iam.CreateServiceAccountRequest) (json.RawMessage, error) {
	account, email := cmp.Or(wanted.ServiceAccount, &iam.ServiceAccount{}), wanted.AccountId+accountDomain
	if !whole(`[a-z][-a-z0-9]{4,28}[a-z0-9]`).MatchString(wanted.AccountId) || len(account.DisplayName) > 100 || len(account.Description) > 256 {
		return nil, badArgument("The ID, display name or description of %s is malformed or too long.", email)
	}
	if a.accounts[email] != nil {
		return nil, refuse(http.StatusConflict, "ALREADY_EXISTS", "Service account %s already exists within project projects/%s.", wanted.AccountId, Project)
	}
	account.Name, account.Email, account.ProjectId, account.UniqueId = "projects/"+Project+"/serviceAccounts/"+email, email, Project, fmt.Sprintf("1%020d", a.serial)
	a.accounts[email] = account
	return encode(account), nil
}

func (a *access) answerForAccount(r *request) (json.RawMessage, error) {
	email := strings.TrimPrefix(r.Path, "serviceAccounts/")
	account := a.accounts[email]
	if account == nil || r.verb == "get" && !a.knowsAccount(email, "iam") {
		return nil, refuse(http.StatusNotFound, "NOT_FOUND", "Unknown service account")
	}
	if r.verb == "get" {
		return encode(account), nil
	}
	delete(a.accounts, email)
	for _, binding := range a.bindings {
		if i := slices.Index(binding.Members, "serviceAccount:"+email); i >= 0 {
			binding.Members[i] = "deleted:serviceAccount:" + email + "?uid=" + account.UniqueId
		}
	}
	return json.RawMessage("{}"), nil
}

func checkRole(role *iam.Role) error {
	for _, permission := range role.IncludedPermissions {
		if !whole(knownPermissions).MatchString(permission) {
			return badArgument("Permission %s is not valid.", permission)
		}
	}
	if len(role.Title) > 100 || len(role.Description) > 256 {
		return badArgument("The role's title or description is too long.")
	}
	return nil
}

func (a *access) createRole(wanted *iam.CreateRoleRequest) (json.RawMessage, error) {
	name, role := "projects/"+Project+"/roles/"+wanted.RoleId, cmp.Or(wanted.Role, &iam.Role{})
	switch old := a.roles[name]; {
	case !whole(`[\w.]{3,64}`).MatchString(wanted.RoleId) || role.Name != "":
		return nil, badArgument("The role_id %q is invalid, or the role has a name.", wanted.RoleId)
	case old != nil && old.Deleted:
		return nil, refuse(http.StatusBadRequest, "FAILED_PRECONDITION", "You can't create a role with role_id (%s) where there is an existing role with that role_id in a deleted state.", wanted.RoleId)
	case old != nil:
		return nil, refuse(http.StatusConflict, "ALREADY_EXISTS", "A role named %s in projects/%s already exists.", wanted.RoleId, Project)
	}
	if err := checkRole(role); err != nil {
		return nil, err
	}
	slices.Sort(role.IncludedPermissions)
	role.Name, role.Etag, role.Deleted, a.roles[name] = name, etag(a.serial), false, role
	return encode(role), nil
}

func (a *access) answerForRole(r *request) (json.RawMessage, error) {
	name := "projects/" + Project + "/" + strings.TrimSuffix(r.Path, ":undelete")
	role, given := a.roles[name], decode[iam.Role](r.body)
	switch expected := cmp.Or(given.Etag, r.query.Get("etag")); {
	case role == nil:
		return nil, refuse(http.StatusNotFound, "NOT_FOUND", "The role named %s was not found.", name)
	case r.verb == "get":
		return encode(role), nil
	case role.Deleted != (r.verb == "undelete"):
		return nil, refuse(http.StatusBadRequest, "FAILED_PRECONDITION", "You can't %s the role %s, whose deleted state is %t.", r.verb, name, role.Deleted)
	case expected != "" && expected != role.Etag:
		return nil, errConcurrent
	}
	if err := checkRole(given); err != nil {
		return nil, err
	}
	if mask := r.query.Get("updateMask"); r.verb == "patch" && (mask == "" || whole(`.*included(P|_p)ermissions.*`).MatchString(mask)) {
		role.IncludedPermissions = slices.Sorted(slices.Values(given.IncludedPermissions))
	}
	role.Deleted, role.Etag = r.verb == "delete", etag(a.serial)
	return encode(role), nil
}

// policy hides conditions from a client that does not ask for version 3.
func (a *access) policy(version int64) json.RawMessage {
	shown := manager.Policy{Version: max(version, 1), Etag: etag(a.revision), AuditConfigs: a.audits}
	for _, binding := range a.bindings {
		if binding.Condition != nil && version < 3 {
			binding = &manager.Binding{Role: binding.Role + "_withcond_2b17cc25d2cd9e2c54d8", Members: binding.Members}
		}
		shown.Bindings = append(shown.Bindings, binding)
	}
	return encode(shown)
}

func (a *access) setPolicy(wanted *manager.SetIamPolicyRequest) error {
	policy := cmp.Or(wanted.Policy, &manager.Policy{})
	switch {
	case policy.Etag == "":
		return errors.New("a policy without an etag overwrites others' changes")
	case policy.Etag != etag(a.revision):
		return errConcurrent
	case policy.Version != 3:
		return badArgument("Specified policy version (%d) cannot be less than the existing policy version (3).", policy.Version)
	}
	had := a.contents()
	for _, binding := range policy.Bindings {
		for _, member := range binding.Members {
			if had["policy/"+binding.Role+"/"+member] != "" {
				continue
			}
			if email, ok := strings.CutPrefix(member, "serviceAccount:"); ok && !a.knowsAccount(email, "policy") {
				return badArgument("Service account %s does not exist.", email)
			}
			if role := a.roles[binding.Role]; role == nil || role.Deleted || !a.hasHeard("policy", binding.Role) {
				return badArgument("Role (%s) does not exist in the resource's hierarchy.", binding.Role)
			}
		}
	}
	a.bindings = slices.DeleteFunc(policy.Bindings, func(b *manager.Binding) bool { return len(b.Members) == 0 })
	if a.revision++; strings.Contains(wanted.UpdateMask, "audit") {
		a.audits = policy.AuditConfigs
	}
	return nil
}
