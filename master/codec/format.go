package codec

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// Format is a media type that objects travel in.
type Format string

// The formats served.
const (
	JSON     = Format(runtime.ContentTypeJSON)
	YAML     = Format(runtime.ContentTypeYAML)
	Protobuf = Format(runtime.ContentTypeProtobuf)
)

var byteOrderMark = []byte("\ufeff")

// Append appends obj, labelled as gvk.
func (f Format) Append(buffer []byte, gvk schema.GroupVersionKind, obj runtime.Object) ([]byte, error) {
	switch f {
	case Protobuf:
		return AppendProtobuf(buffer, gvk, obj)
	case YAML:
		text, err := yaml.Marshal(Labelled(obj, gvk))
		return append(buffer, text...), err
	default:
		return appendJSON(buffer, Labelled(obj, gvk))
	}
}

// appendJSON ends with a newline.
func appendJSON(buffer []byte, obj runtime.Object) ([]byte, error) {
	out := bytes.NewBuffer(buffer)
	encoder := json.NewEncoder(out)
	var err error
	if custom, ok := obj.(runtime.Unstructured); ok {
		err = encoder.Encode(custom.UnstructuredContent()) // its own MarshalJSON would be scanned twice
	} else {
		err = encoder.Encode(obj)
	}
	return out.Bytes(), err
}

// WatchFrame is one event of a watch, framed for the stream.
func (f Format) WatchFrame(change watch.EventType, gvk schema.GroupVersionKind, obj runtime.Object) ([]byte, error) {
	if f != Protobuf {
		frame, err := appendJSON(fmt.Appendf(make([]byte, 0, 2048), `{"type":%q,"object":`, change), Labelled(obj, gvk))
		if err != nil {
			return nil, err
		}
		return append(frame[:len(frame)-1], "}\n"...), nil
	}
	raw, err := AppendProtobuf(nil, gvk, obj)
	if err != nil {
		return nil, err
	}
	const lengthSize, headRoom = 4, 32
	frame := make([]byte, lengthSize, len(raw)+headRoom)
	frame = append(appendFieldHead(frame, eventType, len(change)), change...)
	frame = appendFieldHead(frame, eventObject, fieldSize(extensionRaw, len(raw)))
	frame = protowire.AppendBytes(protowire.AppendTag(frame, extensionRaw, protowire.BytesType), raw)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-lengthSize))
	return frame, nil
}

// Decode fills obj, its type fields included. The faults are unknown and
// repeated fields, which the caller may refuse, report or ignore.
func (f Format) Decode(data []byte, obj runtime.Object) (faults []error, err error) {
	if f == Protobuf {
		if nestsDeeper(bytes.TrimPrefix(data, []byte(protobufMagic)), maxNesting) {
			return nil, errors.New("exceeded max depth")
		}
		gvk, err := DecodeProtobuf(data, obj)
		obj.GetObjectKind().SetGroupVersionKind(gvk)
		return nil, err
	}
	data = bytes.TrimPrefix(data, byteOrderMark)
	if f == YAML {
		text := data
		if err := checkAliases(text); err != nil {
			return nil, err
		}
		if data, err = yaml.YAMLToJSONStrict(text); err != nil {
			faults = append(faults, err)
			if data, err = yaml.YAMLToJSON(text); err != nil {
				return nil, err
			}
		}
	}
	var jsonFaults []error
	if custom, ok := obj.(runtime.Unstructured); ok {
		content := map[string]any{}
		jsonFaults, err = strictjson.UnmarshalStrict(data, &content)
		custom.SetUnstructuredContent(content)
	} else {
		jsonFaults, err = strictjson.UnmarshalStrict(data, obj)
	}
	return append(faults, jsonFaults...), err
}
