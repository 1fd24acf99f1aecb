package attachments

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// machine is one node of a simulated cluster: what the API says of it, and what is true.
type machine struct {
	place
	// version counts writes to the Node, which make an older plan's writes conflict.
	version int
	// plugged and mounted are the truth about the disk.
	plugged, mounted bool
}

type world struct {
	random   *rand.Rand
	machines map[string]*machine
	// pending is what is left of a plan, which the world goes on changing under.
	pending []step
	seen    map[string]int
}

func (w *world) control() {
	if len(w.pending) == 0 {
		places := map[string]place{}
		for name, m := range w.machines {
			places[name], w.seen[name] = m.place, m.version
		}
		w.pending, _ = plan(places, false)
		return
	}
	next := w.pending[0]
	w.pending = w.pending[1:]
	switch m := w.machines[next.node]; next.verb {
	case attach:
		m.requested = true
	case detach:
		m.detaching = m.requested
	case list, unlist:
		if m.version == w.seen[next.node] {
			m.listed = next.verb == list
			m.version++
		}
	case block:
	}
}

// drive is the driver's next step.
func (m *machine) drive() {
	switch {
	case m.detaching && m.plugged:
		m.plugged = false
	case m.detaching:
		m.requested, m.attached, m.detaching, m.unwantedFor = false, false, false, 0
	case m.requested && !m.plugged:
		m.plugged = true
	case m.requested:
		m.attached = true
	}
}

// work is the node's next step. It may still believe in a pod that has gone.
func (m *machine) work(believes bool) {
	switch {
	case !m.ready:
	case believes && m.inUse:
		m.mounted = m.mounted || m.listed
	case m.mounted:
		m.mounted = believes
	case m.inUse != believes:
		m.inUse = believes
		m.version++
	}
}

func (w *world) disturb(m *machine) {
	switch w.random.IntN(12) {
	case 0, 1, 2, 3:
		m.wanted, m.unwantedFor = !m.wanted, 0
	case 4:
		w.pending = nil // the master restarts
	case 5:
		m.ready, m.mounted = false, false
	case 6:
		m.outOfService = !m.ready
	case 7:
		m.unwantedFor += unmountPatience / 2
	case 8:
		m.work(true)
	default:
		if !m.ready {
			m.ready, m.outOfService, m.inUse = true, false, false
			m.version++
		}
	}
}

func (w *world) fault() string {
	var holders []string
	for name, m := range w.machines {
		if m.requested || m.plugged {
			holders = append(holders, name)
		}
		if m.mounted && (!m.plugged || m.detaching) {
			return "it is detached from under a mount on " + name
		}
	}
	if len(holders) > 1 {
		return fmt.Sprint("it is attached to ", holders)
	}
	return ""
}

func TestSingleNodeVolumeIsNeverAttachedTwiceAndEndsWhereItIsWanted(t *testing.T) {
	mounts := 0
	for seed := range uint64(500) {
		w := &world{random: rand.New(rand.NewPCG(seed, 0)), seen: map[string]int{}, machines: map[string]*machine{}}
		for _, name := range []string{"a", "b", "c"} {
			w.machines[name] = &machine{place: place{ready: true}}
		}
		names := slices.Sorted(maps.Keys(w.machines))
		run := func(steps int, calm bool) {
			for range steps {
				m := w.machines[names[w.random.IntN(len(names))]]
				was := m.mounted
				switch turn := w.random.IntN(10); {
				case turn < 4:
					w.control()
				case turn < 6:
					m.drive()
				case turn < 9 || calm:
					m.work(m.wanted)
				default:
					w.disturb(m)
				}
				if m.mounted && !was {
					mounts++
				}
				if fault := w.fault(); fault != "" {
					t.Fatalf("seed %d: %s", seed, fault)
				}
			}
		}
		run(1500, false)
		for name, m := range w.machines {
			m.wanted, m.ready, m.outOfService = name == "b", true, false
		}
		if run(600, true); !w.machines["b"].mounted {
			t.Fatalf("seed %d: the volume did not reach its pod: %+v", seed, *w.machines["b"])
		}
	}
	if mounts < 2000 {
		t.Errorf("only %d mounts were simulated", mounts)
	}
}

func TestOnlyANodeThatIsDownLosesAMountedVolume(t *testing.T) {
	for name, test := range map[string]struct {
		place     place
		steps     int
		recheckIn time.Duration
	}{
		"ready, however long": {place{ready: true, unwantedFor: time.Hour}, 0, 0},
		"down for a while":    {place{unwantedFor: time.Minute}, 0, 5 * time.Minute},
		"down for long":       {place{unwantedFor: unmountPatience}, 1, 0},
		"down and wanted":     {place{wanted: true, outOfService: true}, 0, 0},
		"out of service":      {place{outOfService: true}, 1, 0},
	} {
		p := test.place
		p.requested, p.attached, p.listed, p.inUse = true, true, true, true
		if steps, recheckIn := plan(map[string]place{"a": p}, false); len(steps) != test.steps || recheckIn != test.recheckIn {
			t.Errorf("%s: got %v, and a recheck in %s", name, steps, recheckIn)
		}
	}
}
