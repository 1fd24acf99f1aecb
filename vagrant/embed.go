// Package vagrant holds the Vagrantfile, for the provider of that name.
package vagrant

import _ "embed"

// File is the Vagrantfile.
//
//go:embed Vagrantfile
var File []byte
