package main

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// imports maps each of the module's packages to what its code, tests aside, imports.
func imports(t *testing.T) map[string][]string {
	t.Helper()
	found := map[string][]string{}
	err := filepath.WalkDir(".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			importer := path.Join("skiff", path.Dir(name))
			found[importer] = append(found[importer], imported)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func within(name, tree string) bool { return strings.HasPrefix(name+"/", tree+"/") }

// chain returns a path of imports from a package into a tree, if there is one.
func chain(graph map[string][]string, from, tree string, seen map[string]bool) []string {
	if within(from, tree) {
		return []string{from}
	}
	if seen[from] {
		return nil
	}
	seen[from] = true
	for _, next := range graph[from] {
		if rest := chain(graph, next, tree, seen); rest != nil {
			return append([]string{from}, rest...)
		}
	}
	return nil
}

func TestAgentAndMasterMeetOnlyAtTheAPI(t *testing.T) {
	graph := imports(t)
	for from, to := range map[string]string{"skiff/agent": "skiff/master", "skiff/master": "skiff/agent"} {
		if chain(graph, "skiff", to, map[string]bool{}) == nil {
			t.Fatalf("the import graph does not even lead from main to %s", to)
		}
		for name := range graph {
			if found := chain(graph, name, to, map[string]bool{}); found != nil && within(name, from) {
				t.Error(strings.Join(found, " imports "))
			}
		}
	}
}

// go.sum lists every module that any package or test is built from, however indirectly.
func TestNothingComesFromUpstreamsOwnModule(t *testing.T) {
	sums, err := os.ReadFile("go.sum")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(sums)) {
		if within(strings.Fields(line)[0], "k8s.io/kubernetes") {
			t.Errorf("go.sum has %s", line)
		}
	}
}
