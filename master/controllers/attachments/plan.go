package attachments

import (
	"maps"
	"slices"
	"time"
)

// unmountPatience is how long a node that is not ready may claim to have a volume mounted that no pod needs. It is upstream's.
const unmountPatience = 6 * time.Minute

// place is how it stands with one volume on one node.
type place struct {
	// wanted says that a pod here needs the volume, since when.
	wanted bool
	since  time.Time

	// The VolumeAttachment: whether there is one, whether the driver has done it, and whether it is being deleted.
	requested, attached, detaching bool
	// foreign marks an attachment that someone else made. It counts, and is left alone.
	foreign bool
	// unwantedFor is how long the attachment has been without a pod.
	unwantedFor time.Duration

	// What the Node says. One that no longer exists may still have the volume in use.
	listed, inUse       bool
	ready, outOfService bool
}

type verb int

const (
	attach verb = iota
	// list adds the volume to the Node's volumesAttached, which lets the node mount it.
	list
	unlist
	detach
	// block tells the pods that the volume is held elsewhere.
	block
)

type step struct {
	verb verb
	node string
}

// plan returns what to do about one volume. A volume that is not shared has at
// most one attachment, from its creation until the driver has let it be deleted.
//
// A node reports a volume in use before it looks whether it is listed. So once a
// write has unlisted it on a Node that did not have it in use, no mount can follow.
func plan(places map[string]place, shared bool) (steps []step, recheckIn time.Duration) {
	held := slices.ContainsFunc(slices.Collect(maps.Values(places)), func(p place) bool { return p.requested })
	chosen, longestWaiting := false, slices.Sorted(maps.Keys(places))
	slices.SortStableFunc(longestWaiting, func(a, b string) int { return places[a].since.Compare(places[b].since) })
	for _, node := range longestWaiting {
		p := places[node]
		done := p.requested && !p.detaching && !p.foreign && !p.wanted
		if left := unmountPatience - p.unwantedFor; done && p.inUse && !p.outOfService && (p.ready || left > 0) {
			if done = false; !p.ready && (recheckIn == 0 || left < recheckIn) {
				recheckIn = left
			}
		}
		switch usable := p.attached && !p.detaching && !p.foreign && !done; {
		case usable && !p.listed && p.wanted:
			steps = append(steps, step{list, node})
		case !usable && p.listed:
			steps = append(steps, step{unlist, node})
		case done:
			steps = append(steps, step{detach, node})
		case !p.wanted || p.requested && !p.foreign:
		case held && !shared:
			steps = append(steps, step{block, node})
		case shared || !chosen:
			steps, chosen = append(steps, step{attach, node}), true
		}
	}
	return steps, recheckIn
}
