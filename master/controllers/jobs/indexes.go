package jobs

import (
	"slices"
	"sort"
	"strconv"
	"strings"
)

// indexes is a set of completion indexes, as ordered runs that do not touch.
type indexes []run

type run struct{ first, last int }

// parseIndexes reads text such as 1,3-5, which validation has checked, up to a limit.
func parseIndexes(text string, limit int) (set indexes) {
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRun := strings.Cut(part, "-")
		if !isRun {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr == nil && lastErr == nil && first < limit {
			set = append(set, run{first, min(last, limit-1)})
		}
	}
	return set
}

func (s indexes) String() string {
	var parts []string
	for _, r := range s {
		switch first, last := strconv.Itoa(r.first), strconv.Itoa(r.last); r.last - r.first {
		case 0:
			parts = append(parts, first)
		case 1:
			parts = append(parts, first, last)
		default:
			parts = append(parts, first+"-"+last)
		}
	}
	return strings.Join(parts, ",")
}

// after returns the place of the first run that does not end before the index.
func (s indexes) after(index int) int {
	return sort.Search(len(s), func(i int) bool { return s[i].last >= index })
}

func (s indexes) has(index int) bool {
	i := s.after(index)
	return i < len(s) && s[i].first <= index
}

func (s *indexes) add(index int) {
	if s.has(index) {
		return
	}
	var merged indexes
	for _, r := range slices.Insert(*s, s.after(index), run{index, index}) {
		if last := len(merged) - 1; last >= 0 && merged[last].last+1 == r.first {
			merged[last].last = r.last
		} else {
			merged = append(merged, r)
		}
	}
	*s = merged
}

func (s indexes) count() int { return s.shared(s) }

// shared counts the indexes that are in both sets.
func (s indexes) shared(other indexes) (count int) {
	for _, r := range s {
		for _, o := range other[other.after(r.first):] {
			if o.first > r.last {
				break
			}
			count += min(r.last, o.last) - max(r.first, o.first) + 1
		}
	}
	return count
}
