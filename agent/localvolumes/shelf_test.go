package localvolumes

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/internal/localvolume"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// stocked returns a shelf with one volume, and a file in that.
func stocked(t *testing.T) (s shelf, volume *corev1.PersistentVolume, file string) {
	s = shelf{filepath.Join(t.TempDir(), "volumes"), filepath.Join(t.TempDir(), "note")}
	volume = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pvc-1", UID: "first"}}
	volume.Spec.Local = &corev1.LocalVolumeSource{Path: localvolume.Path(s.dir, volume.Name)}
	file = filepath.Join(volume.Spec.Local.Path, "rows")
	must(t, s.make(volume), os.WriteFile(file, nil, 0o600))
	return s, volume, file
}

func TestEraseSparesWhatWasNotMadeForTheObject(t *testing.T) {
	for name, change := range map[string]func(s shelf, volume *corev1.PersistentVolume) error{
		"another UID":  func(_ shelf, v *corev1.PersistentVolume) error { v.UID = "second"; return nil },
		"another name": func(_ shelf, v *corev1.PersistentVolume) error { v.Name = "pvc-2"; return nil },
		"another path": func(s shelf, v *corev1.PersistentVolume) error { v.Spec.Local.Path = s.dir; return nil },
		"no path":      func(_ shelf, v *corev1.PersistentVolume) error { v.Spec.Local = nil; return nil },
		"no record": func(s shelf, v *corev1.PersistentVolume) error {
			return os.Remove(filepath.Join(s.dir, v.Name, uidFile))
		},
	} {
		s, volume, file := stocked(t)
		must(t, change(s, volume))
		err := s.erase(volume)
		if _, statErr := os.Stat(file); !errors.Is(err, errForeign) || statErr != nil {
			t.Errorf("%s: erase gave %v, and the file %v", name, err, statErr)
		}
	}
}

func TestEraseFollowsNoLinkAndFinishesAfterACrash(t *testing.T) {
	s, volume, file := stocked(t)
	outside := t.TempDir()
	must(t, os.WriteFile(outside+"/kept", nil, 0o600), os.Symlink(outside, file+"-link"),
		os.Rename(filepath.Join(s.dir, volume.Name), filepath.Join(s.dir, ".discarded-"+volume.Name)), s.erase(volume), s.erase(volume))
	left, err := os.ReadDir(s.dir)
	_, keptErr := os.Stat(outside + "/kept")
	if must(t, err, keptErr); len(left) != 1 || left[0].Name() != "format" {
		t.Errorf("the shelf still holds %v", left)
	}
}

func TestMakingAgainKeepsTheDataAndItsMode(t *testing.T) {
	s, volume, file := stocked(t)
	mode := func() os.FileMode {
		info, err := os.Stat(volume.Spec.Local.Path)
		must(t, err)
		return info.Mode().Perm()
	}
	first := mode()
	volume.UID = "restored"
	must(t, os.Chmod(volume.Spec.Local.Path, 0o700), s.make(volume))
	if _, err := os.Stat(file); err != nil || first != 0o777 || mode() != 0o700 {
		t.Errorf("the mode went from %o to %o, and the file gives %v", first, mode(), err)
	}
	must(t, s.erase(volume))
}

func TestNewerLayoutIsLeftAlone(t *testing.T) {
	s, volume, _ := stocked(t)
	must(t, os.WriteFile(filepath.Join(s.dir, "format"), []byte("2\n"), 0o600))
	if err := s.erase(volume); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}

func TestBareMountPointIsNeitherUsedNorTakenForDeletion(t *testing.T) {
	s, volume, _ := stocked(t)
	must(t, os.Rename(s.dir, s.dir+".away"), os.Mkdir(s.dir, 0o700))
	for _, err := range []error{s.make(volume), s.erase(volume)} {
		if err == nil || errors.Is(err, errForeign) || !strings.Contains(err.Error(), s.note) {
			t.Errorf("got %v", err)
		}
	}
	must(t, os.Remove(s.dir), os.Remove(s.note), s.make(volume))
}
