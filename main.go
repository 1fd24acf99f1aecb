// Skiff is Kubernetes in one small, fast binary: CLI, master and node agent.
package main

import (
	"os"

	"skiff/cli"
)

func main() { os.Exit(cli.Main(os.Args)) }
