package volumes

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// issuer numbers its tokens. A real master cannot be made to skip an hour.
type issuer struct {
	corev1client.ServiceAccountInterface
	issued int
	down   error
}

func (i *issuer) CreateToken(_ context.Context, _ string, request *authenticationv1.TokenRequest, _ metav1.CreateOptions) (*authenticationv1.TokenRequest, error) {
	if i.down == nil {
		i.issued++
	}
	request.Status.Token = fmt.Sprint("token ", i.issued)
	return request, i.down
}

func TestTokenIsRenewedBeforeItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		master := &issuer{}
		set := &Set{MemoryDir: t.TempDir(), Accounts: master}
		source := corev1.VolumeProjection{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}}
		pod := &corev1.Pod{Spec: corev1.PodSpec{
			Volumes:    []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{source}}}}},
			Containers: []corev1.Container{{VolumeMounts: []corev1.VolumeMount{{Name: "v"}}}},
		}}
		expect := func(want string) {
			t.Helper()
			if got, err := os.ReadFile(filepath.Join(set.Path(&pod.Spec.Volumes[0]), "token")); string(got) != want {
				t.Fatalf("got %q (%v), want %q", got, err, want)
			}
		}
		must(t, set.SetUp(t.Context(), pod))
		must(t, set.Refresh(t.Context(), pod))
		expect("token 1")
		pause := time.Until(set.NextRefresh())
		if pause < 47*time.Minute || pause > 48*time.Minute {
			t.Fatalf("an hour's token is renewed after %s", pause)
		}
		time.Sleep(pause)

		master.down = os.ErrDeadlineExceeded
		if set.Refresh(t.Context(), pod) == nil {
			t.Fatal("a failed renewal went unreported")
		}
		must(t, set.SetUp(t.Context(), pod))
		expect("token 1")
		master.down = nil
		must(t, set.Refresh(t.Context(), pod))
		expect("token 2")

		must(t, set.TearDown())
		time.Sleep(time.Hour)
		must(t, set.Refresh(t.Context(), pod))
		if next := set.NextRefresh(); !next.IsZero() {
			t.Fatalf("a token that no volume shows is due at %s", next)
		}
	})
}

func TestPublishWritesOnlyChanges(t *testing.T) {
	dir := t.TempDir()
	version := func(name, text string) string {
		must(t, publish(dir, files{name: {data: []byte(text), mode: new(int32(0o644))}}, nil))
		if got, err := os.ReadFile(filepath.Join(dir, name)); string(got) != text {
			t.Fatalf("%s holds %q (%v), want %q", name, got, err, text)
		}
		if entries, _ := os.ReadDir(dir); len(entries) != 3 {
			t.Fatalf("left over: %v", entries)
		}
		target, err := os.Readlink(filepath.Join(dir, dataLink))
		must(t, err)
		return target
	}
	if first := version("a", "1"); version("a", "1") != first || version("a", "2") == first {
		t.Error("a new version must be written exactly when the files differ")
	}
	version("a/b", "2")
	version("c", "2")
	if publish(dir, files{"../out": {}}, nil) == nil {
		t.Error("a path out of the volume was accepted")
	}
}

func TestSubPathStaysInside(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	must(t, os.Mkdir(dir+"/real", 0o755))
	for link, target := range map[string]string{"relative": "real", "absolute": dir + "/real", "out": outside, "up": "..", "dangling": outside + "/new"} {
		must(t, os.Symlink(target, filepath.Join(dir, link)))
	}
	for path, allowed := range map[string]bool{"relative/new/deep": true, "absolute": true, "out": false, "out/new": false, "up": false, "dangling": false} {
		part, err := openBeneath(dir, path)
		if (err == nil) != allowed {
			t.Errorf("%s: %v", path, err)
		}
		if err == nil {
			must(t, part.Close())
		}
	}
	if made, _ := os.ReadDir(outside); len(made) > 0 {
		t.Errorf("made outside the volume: %v", made)
	}
}
