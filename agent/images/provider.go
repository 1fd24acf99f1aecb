package images

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"sigs.k8s.io/yaml"
)

const providerTimeout = time.Minute

// Access is the node's own ways into registries. Each may be empty.
type Access struct {
	// RegistriesFile names mirrors, authorities and logins. It may be missing.
	RegistriesFile string
	// ProviderConfig is a kubelet CredentialProviderConfig, whose programs are in ProviderDir.
	ProviderConfig, ProviderDir string
}

// provider is a program that gets short-lived logins, as from a cloud.
type provider struct {
	Name        string   `json:"name"`
	MatchImages []string `json:"matchImages"`
	APIVersion  string   `json:"apiVersion"`
	Args        []string `json:"args"`
	Env         []struct{ Name, Value string }
}

// providedCredentials asks each provider that matches the image.
func (a Access) providedCredentials(fullName string) (all []Credential, err error) {
	if a.ProviderConfig == "" {
		return nil, nil
	}
	var config struct{ Providers []provider }
	text, err := os.ReadFile(a.ProviderConfig)
	if err == nil {
		err = yaml.Unmarshal(text, &config)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", a.ProviderConfig, err)
	}
	for _, p := range config.Providers {
		if slices.ContainsFunc(p.MatchImages, func(scope string) bool { return inScope(fullName, scope) }) {
			logins, err := p.ask(a.ProviderDir, fullName)
			if err != nil {
				return all, fmt.Errorf("credential provider %s: %w", p.Name, err)
			}
			all = append(all, matching(fullName, logins)...)
		}
	}
	return all, nil
}

func (p provider) ask(dir, fullName string) (map[string]authn.AuthConfig, error) {
	request, err := json.Marshal(map[string]string{"apiVersion": p.APIVersion, "kind": "CredentialProviderRequest", "image": fullName})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), providerTimeout)
	defer cancel()
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, filepath.Join(dir, p.Name), p.Args...)
	cmd.Stdin, cmd.Stderr, cmd.Env, cmd.WaitDelay = bytes.NewReader(request), &complaint, os.Environ(), time.Second
	for _, variable := range p.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	answer, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, strings.TrimSpace(complaint.String()))
	}
	var response struct{ Auth map[string]authn.AuthConfig }
	err = json.Unmarshal(answer, &response)
	return response.Auth, err
}
