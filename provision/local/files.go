package local

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"

	"gopkg.in/yaml.v3"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"skiff/agent"
	"skiff/internal/pki"
	"skiff/internal/ranges"
	"skiff/master"
	"skiff/provision/provider"
)

const (
	// runDir is where a machine has its files. A daemon reads NAME.yaml there, and
	// creates NAME.ready when it is.
	runDir         = "/run/skiff-node"
	registriesFile = runDir + "/registries.yaml"
	masterDataDir  = "/var/lib/skiff/master"
)

func daemonsOf(machine provider.Machine) []string {
	if machine.Master {
		return []string{"master", "agent"}
	}
	return []string{"agent"}
}

// Found implements provider.Provider. It works on the master's disk, so that all
// the machines can then start at once.
func (p *Provider) Found(_ context.Context, cluster provider.Cluster) (*clientcmdapi.Config, error) {
	var running map[string]string
	found, _ := p.readRecord(cluster.Master)
	if text, err := os.ReadFile(found.inside(runDir + "/master.yaml")); err == nil && found.alive() && yaml.Unmarshal(text, &running) == nil &&
		running["disable"] != cluster.MasterSettings()["disable"] {
		return nil, errors.New("a local master takes a change of disable only when its node starts; run skiff down, and then this again")
	}
	dir, err := p.path(cluster.Master, masterDataDir)
	if err == nil {
		p.authority, err = pki.OpenAuthority(dir)
	}
	if err != nil {
		return nil, err
	}
	admin, err := p.authority.Kubeconfig(cluster.Context, cluster.Server(), pki.Admin())
	return &admin, errors.Join(err, provider.WriteAddOns(filepath.Join(dir, master.AddonsFolder), cluster.AddOns))
}

// files are a machine's identity and its daemons' settings, by name.
func (p *Provider) files(cluster provider.Cluster, machine provider.Machine) (map[string][]byte, error) {
	const identityFile = "agent.kubeconfig"
	identity, err := p.authority.Kubeconfig(cluster.Context, cluster.Server(), pki.Node(machine.Name))
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	if files[identityFile], err = clientcmd.Write(identity); err != nil {
		return nil, err
	}
	settings := map[string]map[string]string{"master": cluster.MasterSettings(), "agent": cluster.AgentSettings(machine)}
	maps.Copy(settings["master"], map[string]string{"data-dir": masterDataDir, "listen": netip.AddrPortFrom(machine.Address, provider.APIPort).String()})
	if cluster.ServiceRange.Families()[0] == ranges.IPv6 { // pods reach it at its other address
		settings["master"]["listen"] = master.DefaultListen
	}
	maps.Copy(settings["agent"], map[string]string{"kubeconfig": runDir + "/" + identityFile, "registries": registriesFile})
	if settings["agent"]["local-node"] = "true"; machine.Master {
		settings["agent"]["local-bridge"] = p.bridge()
	}
	for _, daemon := range daemonsOf(machine) {
		settings[daemon]["ready-file"] = fmt.Sprintf("%s/%s.ready", runDir, daemon)
		if files[daemon+".yaml"], err = yaml.Marshal(settings[daemon]); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// setMirrors needs no restart, since the agent reads the file for each pull. Without
// mirrors, it stands for the host's own.
func setMirrors(path string, mirrors []byte) (err error) {
	fresh := path + ".new"
	_ = os.Remove(fresh) // an interrupted run may have left it
	if len(mirrors) > 0 {
		err = os.WriteFile(fresh, mirrors, 0o600)
	} else {
		err = os.Symlink(agent.DefaultRegistries, fresh)
	}
	if err != nil {
		return err
	}
	return os.Rename(fresh, path)
}
