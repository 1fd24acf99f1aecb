package gce

import (
	"context"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	resources "google.golang.org/api/cloudresourcemanager/v1"
	iam "google.golang.org/api/iam/v1"

	"skiff/internal/gce"
)

// masterPermissions are all that routes, load balancers and the knowledge of instances take.
var masterPermissions = permissions(map[string]string{
	"instances":        "get list use",
	"networks":         "updatePolicy",
	"routes":           "create delete list",
	"firewalls":        "create delete get list update",
	"addresses":        "create delete get list use",
	"httpHealthChecks": "create delete get list update useReadOnly",
	"targetPools":      "addInstance create delete get removeInstance use",
	"forwardingRules":  "create delete get",
	"globalOperations": "get",
	"regionOperations": "get",
})

func permissions(verbs map[string]string) (all []string) {
	for _, resource := range slices.Sorted(maps.Keys(verbs)) {
		for verb := range strings.FieldsSeq(verbs[resource]) {
			all = append(all, "compute."+resource+"."+verb)
		}
	}
	return all
}

// accountPatience is for a new service account, of which Google's other services hear late.
const accountPatience = 2 * time.Minute

// account is the address of the master's.
func (p *Provider) account() string {
	// The project example.com:shop has its accounts at shop.example.com.
	parts := strings.Split(p.record.Project, ":")
	slices.Reverse(parts)
	return p.record.Prefix + "@" + strings.Join(parts, ".") + ".iam.gserviceaccount.com"
}

func (p *Provider) projectPath() string { return "projects/" + p.record.Project }
func (p *Provider) accountPath() string { return p.projectPath() + "/serviceAccounts/" + p.account() }
func (p *Provider) rolePath() string {
	return p.projectPath() + "/roles/" + strings.ReplaceAll(p.record.Prefix, "-", "_")
}

func (p *Provider) makeAccount(ctx context.Context) error {
	api, err := iam.NewService(ctx, p.record.Options("/")...)
	if err != nil {
		return err
	}
	accounts, roles := api.Projects.ServiceAccounts, api.Projects.Roles
	_, err = gce.Call(ctx, func(ctx context.Context) (*iam.ServiceAccount, error) {
		return accounts.Get(p.accountPath()).Context(ctx).Do()
	})
	if gce.Failed(err, http.StatusNotFound) {
		request := &iam.CreateServiceAccountRequest{AccountId: p.record.Prefix, ServiceAccount: &iam.ServiceAccount{DisplayName: "Skiff master", Description: p.record.Mark()}}
		_, err = gce.Call(ctx, func(ctx context.Context) (*iam.ServiceAccount, error) {
			return accounts.Create(p.projectPath(), request).Context(ctx).Do()
		})
	}
	if err != nil && !gce.Failed(err, http.StatusConflict) {
		return gce.Explain(err, "create the service account %s", p.account())
	}

	wanted := &iam.Role{Title: "Skiff master", Description: p.record.Mark(), IncludedPermissions: masterPermissions, Stage: "GA"}
	role, err := gce.Call(ctx, func(ctx context.Context) (*iam.Role, error) { return roles.Get(p.rolePath()).Context(ctx).Do() })
	if err == nil && role.Deleted { // by a purge that was cut short
		role, err = gce.Call(ctx, func(ctx context.Context) (*iam.Role, error) {
			return roles.Undelete(p.rolePath(), &iam.UndeleteRoleRequest{}).Context(ctx).Do()
		})
	}
	switch {
	case gce.Failed(err, http.StatusNotFound):
		request := &iam.CreateRoleRequest{RoleId: path.Base(p.rolePath()), Role: wanted}
		_, err = gce.Call(ctx, func(ctx context.Context) (*iam.Role, error) {
			return roles.Create(p.projectPath(), request).Context(ctx).Do()
		})
	case err == nil && !slices.Equal(slices.Sorted(slices.Values(role.IncludedPermissions)), masterPermissions):
		_, err = gce.Call(ctx, func(ctx context.Context) (*iam.Role, error) {
			return roles.Patch(p.rolePath(), wanted).UpdateMask("includedPermissions").Context(ctx).Do()
		})
	}
	if err != nil && !gce.Failed(err, http.StatusConflict) {
		return gce.Explain(err, "create the role %s", p.rolePath())
	}
	return p.bind(ctx, true)
}

// bind gives the account its role in the project, or takes that away. The rest of the policy stays as it is.
func (p *Provider) bind(ctx context.Context, wanted bool) error {
	api, err := resources.NewService(ctx, p.record.Options("/")...)
	if err != nil {
		return err
	}
	// An earlier version would drop others' conditions.
	const policyVersion = 3
	member := "serviceAccount:" + p.account()
	own := func(binding *resources.Binding) bool { return binding.Role == p.rolePath() }
	return gce.Explain(gce.Poll(ctx, func() (time.Duration, error) {
		policy, err := gce.Call(ctx, func(ctx context.Context) (*resources.Policy, error) {
			return api.Projects.GetIamPolicy(p.record.Project, &resources.GetIamPolicyRequest{Options: &resources.GetPolicyOptions{RequestedPolicyVersion: policyVersion}}).Context(ctx).Do()
		})
		if err != nil {
			return 0, err
		}
		if wanted == slices.ContainsFunc(policy.Bindings, func(binding *resources.Binding) bool {
			return own(binding) && (!wanted || slices.Contains(binding.Members, member))
		}) {
			return 0, nil
		}
		if policy.Version = policyVersion; wanted {
			policy.Bindings = append(policy.Bindings, &resources.Binding{Role: p.rolePath(), Members: []string{member}})
		} else {
			policy.Bindings = slices.DeleteFunc(policy.Bindings, own)
		}
		_, err = gce.Call(ctx, func(ctx context.Context) (*resources.Policy, error) {
			return api.Projects.SetIamPolicy(p.record.Project, &resources.SetIamPolicyRequest{Policy: policy}).Context(ctx).Do()
		})
		// Someone else has written meanwhile, or the account or the role is not known yet.
		if gce.Failed(err, http.StatusConflict) || wanted && p.tooNew(err) {
			return accountPatience, err
		}
		return 0, err
	}), "change the project's IAM policy")
}

// tooNew reports whether a call was refused for naming the cluster's account or role.
func (p *Provider) tooNew(err error) bool {
	return (gce.Failed(err, http.StatusBadRequest) || gce.Failed(err, http.StatusNotFound)) && (strings.Contains(err.Error(), p.account()) || strings.Contains(err.Error(), p.rolePath()))
}

func (p *Provider) deleteAccount(ctx context.Context) error {
	api, err := iam.NewService(ctx, p.record.Options("/")...)
	if err != nil {
		return err
	}
	if err := p.bind(ctx, false); err != nil {
		return err
	}
	// A deleted role stays on view for a week, and cannot be deleted again.
	_, err = gce.Call(ctx, func(ctx context.Context) (*iam.Role, error) {
		role, err := api.Projects.Roles.Get(p.rolePath()).Context(ctx).Do()
		if err != nil || role.Deleted {
			return role, err
		}
		return api.Projects.Roles.Delete(p.rolePath()).Context(ctx).Do()
	})
	if err != nil && !gce.Failed(err, http.StatusNotFound) {
		return gce.Explain(err, "delete the role %s", p.rolePath())
	}
	_, err = gce.Call(ctx, func(ctx context.Context) (*iam.Empty, error) {
		return api.Projects.ServiceAccounts.Delete(p.accountPath()).Context(ctx).Do()
	})
	if gce.Failed(err, http.StatusNotFound) {
		return nil
	}
	return gce.Explain(err, "delete the service account %s", p.account())
}
