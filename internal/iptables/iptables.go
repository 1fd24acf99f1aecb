// Package iptables keeps a family of chains as its owner wants them, with one
// iptables-restore that holds only what changed.
//
// A [Ruleset] owns the chains whose names start with its prefix, and the jumps
// into them from built-in chains. Every other rule is left alone.
package iptables

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"skiff/internal/ranges"
)

// Chain names a chain in a table.
type Chain struct{ Table, Name string }

// Rules gives each chain its rules, as written after "-A CHAIN".
type Rules map[Chain][]string

var builtIn = []string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"}

// tables are written in this order, so that what drops packets is in place before what lets them by.
var tables = []string{"raw", "mangle", "filter", "nat"}

const stampChain = "STAMP"

// Ruleset is not safe for concurrent use.
type Ruleset struct {
	// Prefix starts the name of each owned chain. A chain named Prefix plus a
	// built-in chain's name is jumped to from the top of that chain.
	Prefix string
	// Family is IPv4 unless it says otherwise.
	Family ranges.Family
	// Stamped has each commit leave a word of its own in each table that it writes. By that,
	// Verify knows rules that were saved earlier and loaded again, which are no fewer.
	Stamped bool

	groups map[string]Rules
	wanted Rules
	// doubtful are the chains that may not be installed as wanted.
	doubtful map[Chain]bool
	// installed is nil while the kernel's state is not known.
	installed Rules
	hooked    map[Chain]bool
	// stamps are by table.
	stamps map[string]string
}

// Read learns which chains the kernel has. Commit does so when it has to; calling
// Read beforehand takes that off its path.
func (r *Ruleset) Read() error {
	saved, err := r.run(nil, "save")
	if err != nil {
		return err
	}
	r.parse(saved)
	r.doubtAll()
	return nil
}

func (r *Ruleset) doubtAll() {
	r.doubtful = map[Chain]bool{}
	for _, rules := range []Rules{r.installed, r.wanted} {
		for chain := range rules {
			r.doubtful[chain] = true
		}
	}
}

func (r *Ruleset) parse(saved string) {
	r.installed, r.hooked, r.stamps = Rules{}, map[Chain]bool{}, map[string]string{}
	var table string
	for line := range strings.Lines(saved) {
		switch fields := strings.Fields(line); {
		case strings.HasPrefix(line, "*"):
			table = fields[0][1:]
		case r.Stamped && strings.HasPrefix(line, ":"+r.Prefix+stampChain+" "):
		case r.Stamped && strings.HasPrefix(line, "-A "+r.Prefix+stampChain+" "):
			r.stamps[table] = strings.Trim(fields[len(fields)-1], `"`)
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

// Verify looks for chains that someone else has emptied, deleted, cut off or set back,
// and has the next Commit put them back. It reports whether all was in place.
func (r *Ruleset) Verify() (intact bool, err error) {
	saved, err := r.run(nil, "save")
	return err == nil && r.verify(saved), err
}

func (r *Ruleset) verify(saved string) (intact bool) {
	believed, wasHooked, stamped := r.installed, r.hooked, r.stamps
	r.parse(saved)
	intact = len(believed) == len(r.installed)
	for chain, rules := range believed {
		found, exists := r.installed[chain]
		if exists && len(found)-1 == len(rules) && r.hooked[chain] == wasHooked[chain] && r.stamps[chain.Table] == stamped[chain.Table] {
			r.installed[chain] = rules
		} else {
			intact = false
		}
	}
	if !intact {
		r.doubtAll()
	}
	return intact
}

// Put replaces one group of the wanted chains. No two groups may have the same
// chain. It keeps rules, which must not change afterwards.
func (r *Ruleset) Put(group string, rules Rules) {
	if r.groups == nil {
		r.groups, r.wanted = map[string]Rules{}, Rules{}
		r.doubtAll()
	}
	for chain := range r.groups[group] {
		delete(r.wanted, chain)
		r.doubtful[chain] = true
	}
	for chain, chainRules := range rules {
		r.wanted[chain], r.doubtful[chain] = chainRules, true
	}
	if r.groups[group] = rules; len(rules) == 0 {
		delete(r.groups, group)
	}
}

// Sync is Put and Commit for an owner that has only one group.
func (r *Ruleset) Sync(wanted Rules) error {
	r.Put("", wanted)
	return r.Commit()
}

// Commit makes the owned chains exactly the wanted ones, atomically within each
// table. Its work grows with what has been put since the last, not with the whole.
func (r *Ruleset) Commit() error {
	if r.installed == nil {
		if err := r.Read(); err != nil {
			return err
		}
	}
	if script := r.script(); len(script) > 0 {
		if _, err := r.run(script, "restore", "--noflush", "--wait"); err != nil {
			r.installed = nil
			return err
		}
		ownCommits.Add(uint32(bytes.Count(script, []byte("\nCOMMIT\n"))))
	}
	for chain := range r.doubtful {
		rules, kept := r.wanted[chain]
		if r.installed[chain] = rules; !kept {
			delete(r.installed, chain)
		}
		if slices.Contains(builtIn, strings.TrimPrefix(chain.Name, r.Prefix)) {
			r.hooked[chain] = kept
		}
	}
	r.doubtful = map[Chain]bool{} // a cleared map would stay as slow to walk as when it was full
	return nil
}

// script is the input for iptables-restore that turns installed into wanted. It notes its stamps.
func (r *Ruleset) script() []byte {
	changed := map[string][]string{}
	for chain := range r.doubtful {
		old, exists := r.installed[chain]
		if rules, kept := r.wanted[chain]; exists != kept || !slices.Equal(old, rules) {
			changed[chain.Table] = append(changed[chain.Table], chain.Name)
		}
	}
	var script []byte
	for _, table := range tables {
		if slices.Sort(changed[table]); len(changed[table]) == 0 {
			continue
		}
		var declarations, rules, removals []byte
		if r.Stamped {
			declarations, rules = r.restamp(table)
		}
		for _, name := range changed[table] {
			chain, parent := Chain{table, name}, strings.TrimPrefix(name, r.Prefix)
			declarations = fmt.Appendf(declarations, ":%s - [0:0]\n", name) // creates or empties
			chainRules, kept := r.wanted[chain]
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

// restamp fails the commit if the last stamp is gone, since a new one would hide that.
func (r *Ruleset) restamp(table string) (declarations, rules []byte) {
	const stamp = "%s %s%s -m comment --comment %s\n"
	if last := r.stamps[table]; last != "" {
		rules = fmt.Appendf(nil, stamp, "-D", r.Prefix, stampChain, last)
	} else {
		declarations = fmt.Appendf(nil, ":%s%s - [0:0]\n", r.Prefix, stampChain)
	}
	r.stamps[table] = rand.Text()
	return declarations, fmt.Appendf(rules, stamp, "-A", r.Prefix, stampChain, r.stamps[table])
}

// RemoveAll deletes the chains with the prefix, in both families.
func RemoveAll(prefix string) (err error) {
	for _, family := range []ranges.Family{ranges.IPv4, ranges.IPv6} {
		// Where the program or the kernel cannot list rules, there are none.
		if ruleset := (&Ruleset{Prefix: prefix, Family: family}); ruleset.Read() == nil {
			err = errors.Join(err, ruleset.Commit())
		}
	}
	return err
}

func (r *Ruleset) run(input []byte, verb string, args ...string) (string, error) {
	return Run(r.Family, "-"+verb, input, args...)
}

// Run runs the family's iptables, or with a suffix such as "-save" one of its companions.
func Run(family ranges.Family, suffix string, input []byte, args ...string) (string, error) {
	program := "iptables" + suffix
	if family == ranges.IPv6 {
		program = "ip6tables" + suffix
	}
	command := exec.Command(program, args...)
	var complaint strings.Builder
	command.Stdin, command.Stderr = bytes.NewReader(input), &complaint
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, strings.TrimSpace(complaint.String()))
	}
	return string(output), nil
}
