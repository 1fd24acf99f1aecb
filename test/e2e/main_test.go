//go:build e2e

// Package e2e tests the skiff binary as a user would, with real processes.
package e2e

import (
	"testing"

	"skiff/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
