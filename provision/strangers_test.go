package provision

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestAFileForAnotherProjectDoesNotMatch(t *testing.T) {
	stored, err := readSpecText(t, "provider: gce\ngce: {project: shop, zones: [europe-west1-b]}")
	stored, overErr := stored.over(Spec{})
	if err = errors.Join(err, overErr); err != nil {
		t.Fatal(err)
	}
	for keys, matches := range map[string]bool{
		"project: shop, zones: [europe-west1-c]":    true,
		"project: staging, zones: [europe-west1-b]": false,
		"project: shop, zones: [us-central1-a]":     false,
	} {
		file, err := readSpecText(t, "provider: gce\ngce: {"+keys+"}")
		if err == nil {
			err = (&Cluster{Spec: stored}).Matches(file)
		}
		if matches && err != nil || !matches && !strings.Contains(fmt.Sprint(err), "1 node in shop, europe-west1") {
			t.Errorf("%s: %v", keys, err)
		}
	}
}
