package persistent

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestCopyOfAClaimServesOnlyWhereItCannotMislead(t *testing.T) {
	onNode := corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/rows"}}
	onServer := corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "server", Path: "/rows"}}
	const silent = ""
	for name, test := range map[string]struct {
		from       corev1.PersistentVolumeSource
		mode       corev1.PersistentVolumeAccessMode
		mastersUID string
		begun, ok  bool
	}{
		"a new pod":                            {from: onNode, mastersUID: "copied", ok: true},
		"a new pod whose claim was replaced":   {from: onNode, mastersUID: "newer"},
		"a new pod without a master":           {from: onNode, mastersUID: silent},
		"a reboot without a master":            {from: onNode, mastersUID: silent, begun: true, ok: true},
		"that, with one node's NFS volume":     {from: onServer, mode: corev1.ReadWriteOnce, mastersUID: silent, begun: true},
		"that, with an NFS volume for several": {from: onServer, mode: corev1.ReadWriteMany, mastersUID: silent, begun: true, ok: true},
	} {
		master := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if w.Header().Set("Content-Type", "application/json"); test.mastersUID == silent {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			_, _ = io.WriteString(w, `{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"uid": "`+test.mastersUID+`"}}`)
		}))
		s := source{
			PersistentVolume: &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{PersistentVolumeSource: test.from, AccessModes: []corev1.PersistentVolumeAccessMode{test.mode}}},
			claim:            &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "data", UID: "copied"}},
			pod:              &corev1.Pod{},
		}
		if test.begun {
			s.pod.Status.ContainerStatuses = []corev1.ContainerStatus{{ContainerID: "skiff://1"}}
		}
		m := &Manager{Options: Options{Client: kubernetes.NewForConfigOrDie(&rest.Config{Host: master.URL})}}
		if _, err := m.plan(t.Context(), useID{}, s); (err == nil) != test.ok {
			t.Errorf("%s: got %v", name, err)
		}
		master.Close()
	}
}
