package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"skiff/internal/datadir"
	"skiff/provision/provider"
)

// Context is the name of the cluster, its user and their context in a kubeconfig.
func (c *Cluster) Context() string {
	if c.Spec.Name == DefaultName {
		return DefaultName
	}
	return "skiff-" + c.Spec.Name
}

const adminKubeconfig = provider.AdminKubeconfig

func (c *Cluster) saveKubeconfig(config *clientcmdapi.Config) error {
	path, owner := filepath.Join(c.dir, adminKubeconfig), invoker()
	if err := writeKubeconfig(path, config); err != nil {
		return err
	}
	return os.Chown(path, owner.uid, owner.gid)
}

// Kubeconfig returns the administrator's.
func (c *Cluster) Kubeconfig() ([]byte, error) {
	if err := c.mustExist(); err != nil {
		return nil, err
	}
	text, err := os.ReadFile(filepath.Join(c.dir, adminKubeconfig))
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; run this again with sudo", err)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cluster %q has not finished starting; run skiff up", c.Spec.Name)
	}
	return text, err
}

// RESTConfig reaches the cluster as its administrator.
func (c *Cluster) RESTConfig() (*rest.Config, error) {
	text, err := c.Kubeconfig()
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(text)
	if err == nil {
		c.provider.Route(config, c.Spec.master())
	}
	return config, err
}

// CheckDirectWay says if the kubeconfig will not work from here, although ssh did.
func (c *Cluster) CheckDirectWay(ctx context.Context) error {
	if c.Spec.Provider != SSHProvider {
		return nil
	}
	conn, err := (&net.Dialer{Timeout: 2 * time.Second}).DialContext(ctx, "tcp", strings.TrimPrefix(c.Server(), "https://"))
	if err != nil {
		return fmt.Errorf("this computer reaches the API only through ssh: %w\nFor kubectl, open that port, or set api-host in the cluster.yaml to a name that leads there", err)
	}
	return conn.Close()
}

func (c *Cluster) client() (kubernetes.Interface, error) {
	config, err := c.RESTConfig()
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	return kubernetes.NewForConfig(config)
}

// AddContext adds the cluster to the invoking user's kubeconfig, as its current
// context, and returns that file's path.
func (c *Cluster) AddContext() (string, error) {
	text, err := c.Kubeconfig()
	if err != nil {
		return "", err
	}
	own, err := clientcmd.Load(text)
	if err != nil {
		return "", err
	}
	name := c.Context()
	return invoker().editKubeconfig(func(config *clientcmdapi.Config) bool {
		context := own.Contexts[name]
		if old := config.Contexts[name]; old != nil {
			context.Namespace = old.Namespace
		}
		config.Clusters[name], config.AuthInfos[name], config.Contexts[name] = own.Clusters[name], own.AuthInfos[name], context
		config.CurrentContext = name
		return true
	})
}

// RemoveContext undoes AddContext, unless the name has gone to another cluster since.
func (c *Cluster) RemoveContext() error {
	name := c.Context()
	_, err := invoker().editKubeconfig(func(config *clientcmdapi.Config) bool {
		if entry := config.Clusters[name]; entry == nil || entry.Server != c.Server() {
			return false
		}
		delete(config.Clusters, name)
		delete(config.AuthInfos, name)
		delete(config.Contexts, name)
		if config.CurrentContext == name {
			config.CurrentContext = ""
		}
		return true
	})
	return err
}

// account is the person at the keyboard, who under sudo is not root.
type account struct {
	uid, gid int
	home     string
}

func invoker() account {
	if found, err := user.LookupId(os.Getenv("SUDO_UID")); err == nil && os.Geteuid() == 0 {
		uid, uidErr := strconv.Atoi(found.Uid)
		gid, gidErr := strconv.Atoi(found.Gid)
		if uidErr == nil && gidErr == nil {
			return account{uid, gid, found.HomeDir}
		}
	}
	return account{os.Geteuid(), os.Getegid(), os.Getenv("HOME")}
}

// kubeconfigPath is the file that kubectl would write to.
func (a account) kubeconfigPath() (string, error) {
	var first string
	for _, path := range filepath.SplitList(os.Getenv(clientcmd.RecommendedConfigPathEnvVar)) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil && path != "" {
			return resolved, nil
		}
		first = cmp.Or(first, path)
	}
	if first == "" && a.home == "" {
		return "", errors.New("neither KUBECONFIG nor HOME is set")
	}
	return realPath(cmp.Or(first, filepath.Join(a.home, clientcmd.RecommendedHomeDir, clientcmd.RecommendedFileName)))
}

// editKubeconfig works with the account's own rights, so the files it makes are the account's.
func (a account) editKubeconfig(edit func(*clientcmdapi.Config) (changed bool)) (path string, err error) {
	err = a.act(func() error {
		if path, err = a.kubeconfigPath(); err != nil {
			return err
		}
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file", path)
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		lock, err := datadir.Lock(filepath.Dir(path))
		if err != nil {
			return err
		}
		defer func() { _ = lock.Close() }()
		config, err := clientcmd.LoadFromFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			config, err = clientcmdapi.NewConfig(), nil
		}
		if err != nil {
			return fmt.Errorf("read %s: %w", path, err)
		}
		if !edit(config) {
			return nil
		}
		return writeKubeconfig(path, config)
	})
	return path, err
}

func writeKubeconfig(path string, config *clientcmdapi.Config) error {
	text, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	return datadir.WriteFile(path, text)
}
