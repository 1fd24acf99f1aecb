package logs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const stamp = "2027-01-04T11:00:00.000000000+00:00"

func must(t interface{ Fatal(...any) }, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

// replace does what conmon does with a full log.
func replace(t interface{ Fatal(...any) }, path, text string) {
	must(t, os.WriteFile(path+".tmp", []byte(text), 0o600))
	must(t, os.Rename(path+".tmp", path))
}

func TestTailIsTheLastWholeLines(t *testing.T) {
	path := filepath.Join(t.TempDir(), "0.log")
	rapid.Check(t, func(t *rapid.T) {
		must(t, Remove(path))
		var lines, records []string
		for i, length := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 5, 8192, 70_000}), 1, 12).Draw(t, "lengths") {
			line := strings.Repeat(string(rune('a'+i)), length) + "\n"
			for lines = append(lines, line); len(line) > 8193; line = line[8192:] {
				records = append(records, stamp+" stdout P "+line[:8192]+"\n")
			}
			records = append(records, stamp+" stdout F "+line)
		}
		cut := rapid.IntRange(0, len(records)).Draw(t, "cut")
		replace(t, path, strings.Join(records[:cut], ""))
		must(t, rotate(path))
		replace(t, path, strings.Join(records[cut:], "")+stamp+" stdout F half writ")
		if rapid.Bool().Draw(t, "noticed") {
			must(t, rotate(path))
		}
		tail := rapid.IntRange(0, len(lines)+1).Draw(t, "tail")
		var got strings.Builder
		must(t, Read(t.Context(), path, Options{TailLines: new(int64(tail))}, &got, nil))
		if want := strings.Join(lines[max(len(lines)-tail, 0):], ""); got.String() != want {
			t.Fatalf("got %d bytes, want %d", got.Len(), len(want))
		}
	})
}

func TestFollowCrossesRotationsAndOldPartsGo(t *testing.T) {
	path := filepath.Join(t.TempDir(), "0.log")
	part := func(n int) string { return fmt.Sprintf("%s stdout F %d\n", stamp, n) }
	replace(t, path, part(0))
	must(t, rotate(path))
	written, ended := 0, make(chan struct{})
	var got strings.Builder
	must(t, Read(t.Context(), path, Options{Until: ended}, &got, func() error {
		for range 2 {
			if written < 8 {
				written++
				replace(t, path, part(written))
				must(t, rotate(path))
				if written == 8 {
					close(ended)
				}
			}
		}
		return nil
	}))
	if want := "0\n1\n2\n3\n4\n5\n6\n7\n8\n"; got.String() != want {
		t.Errorf("followed %q, want %q", &got, want)
	}
	got.Reset()
	must(t, Read(t.Context(), path, Options{}, &got, nil))
	if want := "4\n5\n6\n7\n8\n"; got.String() != want {
		t.Errorf("kept %q, want %q", &got, want)
	}
}
