package codec

import (
	"bytes"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

func TestClientsReadListsOfAnyLength(t *testing.T) {
	for _, format := range []Format{JSON, YAML, Protobuf} {
		for _, length := range []int{0, 1, 2, 1000} {
			want := corev1.SecretList{ListMeta: metav1.ListMeta{ResourceVersion: "7", Continue: "more"}}
			list := List{GVK: corev1.SchemeGroupVersion.WithKind("SecretList"), Meta: want.ListMeta}
			for i := range length {
				item := corev1.Secret{Data: map[string][]byte{"key": bytes.Repeat([]byte{byte(i)}, i)}}
				want.Items, list.Items = append(want.Items, item), append(list.Items, runtime.Object(&item))
			}
			var encoded bytes.Buffer
			if err := format.WriteList(&encoded, list); err != nil {
				t.Fatal(err)
			}
			got, _, err := scheme.Codecs.UniversalDeserializer().Decode(encoded.Bytes(), nil, nil)
			if want.SetGroupVersionKind(list.GVK); err != nil || !equality.Semantic.DeepEqual(got, &want) {
				t.Errorf("%s, %d items: read back differently: %v", format, length, err)
			}
		}
	}
}

func TestEncodingLeavesTheObjectAlone(t *testing.T) {
	shared := &corev1.Pod{}
	for _, format := range []Format{JSON, YAML, Protobuf} {
		if _, err := format.Append(nil, corev1.SchemeGroupVersion.WithKind("Pod"), shared); err != nil || shared.Kind != "" {
			t.Errorf("%s: kind %q, error %v", format, shared.Kind, err)
		}
	}
}
