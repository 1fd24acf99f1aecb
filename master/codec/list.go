package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

// listChunk is how much of a list is encoded before it is sent on.
const listChunk = 64 << 10

// List is a list of any kind. Its items stay where they are, in the view.
type List struct {
	GVK   schema.GroupVersionKind
	Meta  metav1.ListMeta
	Items []runtime.Object
}

// WriteList sends the list in pieces, so that its size does not matter.
func (f Format) WriteList(w io.Writer, list List) error {
	switch f {
	case Protobuf:
		head, err := appendProtobufListHead(nil, list.GVK, &list.Meta, list.Items)
		if err != nil {
			return err
		}
		return writeItems(w, head, list.Items, "", func(buffer []byte, index int) ([]byte, error) {
			return appendMessage(buffer, listItem, list.Items[index].(Message))
		})
	case YAML:
		var whole bytes.Buffer
		if err := JSON.WriteList(&whole, list); err != nil {
			return err
		}
		text, err := yaml.JSONToYAML(whole.Bytes())
		if err == nil {
			_, err = w.Write(text)
		}
		return err
	default:
		meta, err := json.Marshal(list.Meta)
		if err != nil {
			return err
		}
		head := fmt.Appendf(nil, `{"kind":%q,"apiVersion":%q,"metadata":%s,"items":[`, list.GVK.Kind, list.GVK.GroupVersion(), meta)
		return writeItems(w, head, list.Items, "]}\n", func(buffer []byte, index int) ([]byte, error) {
			if index > 0 {
				buffer = append(buffer, ',')
			}
			buffer, err := appendJSON(buffer, list.Items[index])
			return bytes.TrimSuffix(buffer, []byte("\n")), err
		})
	}
}

func writeItems(w io.Writer, buffer []byte, items []runtime.Object, tail string, appendItem func([]byte, int) ([]byte, error)) (err error) {
	for index := range items {
		if buffer, err = appendItem(buffer, index); err != nil {
			return err
		}
		if len(buffer) >= listChunk {
			if _, err = w.Write(buffer); err != nil {
				return err
			}
			buffer = buffer[:0]
		}
	}
	_, err = w.Write(append(buffer, tail...))
	return err
}
