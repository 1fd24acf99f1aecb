//go:build linux

package cli

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"skiff/agent"
)

func agentConfig(t *testing.T, file string, flags ...string) (agent.Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "agent.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	config := agent.Config{}
	settings := agentSettings(&config)
	app := cli.App{Flags: settingFlags(settings), Action: func(c *cli.Context) error { return applySettings(c, settings) }}
	err := app.Run(append([]string{"agent", "--config", path}, flags...))
	return config, err
}

func TestFlagThenVariableThenFileThenDefault(t *testing.T) {
	t.Setenv("SKIFF_NODE_NAME", "variable")
	t.Setenv("SKIFF_RUNTIME", "variable")
	got, err := agentConfig(t, "node-name: file\nruntime: file\nkubeconfig: file\n", "--node-name", "flag")
	if err != nil || got.NodeName != "flag" || got.Runtime != "variable" || got.Kubeconfig != "file" || got.DataDir != agent.DefaultDataDir {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestEverySpellingOfAList(t *testing.T) {
	for file, flags := range map[string][]string{
		"labels: {a: 1, b: true}": nil,
		"labels: [a=1, b=true]":   nil,
		"labels: a=1, b=true":     nil,
		"labels: {c: d}":          {"--labels", "a=1", "--labels", "b=true"},
	} {
		if got, err := agentConfig(t, file, flags...); err != nil || !maps.Equal(got.Labels, map[string]string{"a": "1", "b": "true"}) {
			t.Errorf("%q %q: got %v, %v", file, flags, got.Labels, err)
		}
	}
}

func TestABadSettingNamesItsPlace(t *testing.T) {
	refused := func(wanted, file string, flags ...string) {
		t.Helper()
		if _, err := agentConfig(t, file, flags...); err == nil || !strings.Contains(err.Error(), wanted) {
			t.Errorf("got %v, want %q", err, wanted)
		}
	}
	refused(`agent.yaml: line 2: max-pods: "many"`, "runtime: crun\nmax-pods: many")
	refused(`unknown key "maxPods"`, "maxPods: 1")
	refused(`--node-address: "here"`, "", "--node-address", "here")
	refused("does not end in :NoSchedule", "taints: [a=b]")
	refused(`"1GB" is not an amount`, "reserved: {memory: 1GB}")
	t.Setenv("SKIFF_LABELS", "a")
	refused(`SKIFF_LABELS: "a" is not KEY=VALUE`, "")
}

func TestWhatGoesToKubectl(t *testing.T) {
	for line, wanted := range map[string]string{
		"skiff":                    "-",
		"skiff up --nodes 3":       "-",
		"skiff help up":            "-",
		"skiff version":            "-",
		"skiff help get":           "help get",
		"skiff -n a get pods":      "-n a get pods",
		"skiff kubectl version":    "version",
		"/usr/bin/kubectl version": "version",
	} {
		args, forwarded := kubectlArguments(newApp(), strings.Fields(line))
		if forwarded != (wanted != "-") || forwarded && !slices.Equal(args, strings.Fields(wanted)) {
			t.Errorf("%s: got %q, %t", line, args, forwarded)
		}
	}
}
