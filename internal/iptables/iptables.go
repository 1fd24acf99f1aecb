// Package iptables keeps a family of chains as its owner wants them, with one
// iptables-restore that holds only what changed.
//
// A [Ruleset] owns the chains whose names start with its prefix, and the jumps
// into them from built-in chains. Every other rule is left alone.
package iptables

import (
	"bytes"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
)

// Chain names a chain in a table.
type Chain struct{ Table, Name string }

// Rules gives each chain its rules, as written after "-A CHAIN".
type Rules map[Chain][]string

var builtIn = []string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"}

// Ruleset is not safe for concurrent use.
type Ruleset struct {
	// Prefix starts the name of each owned chain. A chain named Prefix plus a
	// built-in chain's name is jumped to from the top of that chain.
	Prefix string

	// installed is nil while the kernel's state is not known.
	installed Rules
	hooked    map[Chain]bool
}

// Read learns which chains the kernel has. Sync does so when it has to; calling
// Read beforehand takes that off its path.
func (r *Ruleset) Read() error {
	saved, err := run(nil, "iptables-save")
	if err != nil {
		return err
	}
	r.parse(saved)
	return nil
}

func (r *Ruleset) parse(saved string) {
	r.installed, r.hooked = Rules{}, map[Chain]bool{}
	var table string
	for line := range strings.Lines(saved) {
		switch fields := strings.Fields(line); {
		case strings.HasPrefix(line, "*"):
			table = fields[0][1:]
		case strings.HasPrefix(line, ":"+r.Prefix):
			// iptables rewords rules, so they can only be counted: a chain gets a blank
			// for each and one more, and so equals no chain that is wanted.
			r.installed[Chain{table, fields[0][1:]}] = []string{""}
		case strings.HasPrefix(line, "-A "+r.Prefix):
			chain := Chain{table, fields[1]}
			r.installed[chain] = append(r.installed[chain], "")
		case len(fields) == 4 && fields[2] == "-j" && fields[3] == r.Prefix+fields[1]:
			r.hooked[Chain{table, fields[3]}] = true
		}
	}
}

// Verify looks for chains that someone else has emptied, deleted or cut off, and
// has the next Sync put them back. It reports whether all was in place.
func (r *Ruleset) Verify() (intact bool, err error) {
	saved, err := run(nil, "iptables-save")
	return err == nil && r.verify(saved), err
}

func (r *Ruleset) verify(saved string) (intact bool) {
	believed, wasHooked := r.installed, r.hooked
	r.parse(saved)
	intact = len(believed) == len(r.installed)
	for chain, rules := range believed {
		if found, exists := r.installed[chain]; exists && len(found)-1 == len(rules) && r.hooked[chain] == wasHooked[chain] {
			r.installed[chain] = rules
		} else {
			intact = false
		}
	}
	return intact
}

// Sync makes the owned chains exactly the wanted ones, atomically within each
// table. It keeps wanted, which must not change afterwards.
func (r *Ruleset) Sync(wanted Rules) error {
	if r.installed == nil {
		if err := r.Read(); err != nil {
			return err
		}
	}
	if script := r.script(wanted); len(script) > 0 {
		if _, err := run(script, "iptables-restore", "--noflush", "--wait"); err != nil {
			r.installed = nil
			return err
		}
	}
	r.installed = wanted
	if wanted == nil {
		r.installed = Rules{}
	}
	clear(r.hooked)
	for _, table := range []string{"filter", "nat", "mangle", "raw"} {
		for _, name := range builtIn {
			chain := Chain{table, r.Prefix + name}
			_, r.hooked[chain] = wanted[chain]
		}
	}
	return nil
}

// script is the input for iptables-restore that turns installed into wanted.
func (r *Ruleset) script(wanted Rules) []byte {
	changed := map[string][]string{}
	for chain, rules := range wanted {
		old, exists := r.installed[chain]
		if !exists || !slices.Equal(old, rules) {
			changed[chain.Table] = append(changed[chain.Table], chain.Name)
		}
	}
	for chain := range r.installed {
		if _, kept := wanted[chain]; !kept {
			changed[chain.Table] = append(changed[chain.Table], chain.Name)
		}
	}
	var script []byte
	for _, table := range slices.Sorted(maps.Keys(changed)) {
		slices.Sort(changed[table])
		var declarations, rules, removals []byte
		for _, name := range changed[table] {
			chain, parent := Chain{table, name}, strings.TrimPrefix(name, r.Prefix)
			declarations = fmt.Appendf(declarations, ":%s - [0:0]\n", name) // creates or empties
			chainRules, kept := wanted[chain]
			for _, rule := range chainRules {
				rules = fmt.Appendf(rules, "-A %s %s\n", name, rule)
			}
			if kept && !r.hooked[chain] && slices.Contains(builtIn, parent) {
				rules = fmt.Appendf(rules, "-I %s -j %s\n", parent, name)
			}
			if !kept && r.hooked[chain] {
				rules = fmt.Appendf(rules, "-D %s -j %s\n", parent, name)
			}
			if !kept {
				removals = fmt.Appendf(removals, "-X %s\n", name)
			}
		}
		script = fmt.Appendf(script, "*%s\n%s%s%sCOMMIT\n", table, declarations, rules, removals)
	}
	return script
}

func run(input []byte, program string, args ...string) (string, error) {
	command := exec.Command(program, args...)
	var complaint strings.Builder
	command.Stdin, command.Stderr = bytes.NewReader(input), &complaint
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, strings.TrimSpace(complaint.String()))
	}
	return string(output), nil
}
