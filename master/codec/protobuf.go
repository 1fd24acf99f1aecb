// Package codec turns objects into JSON, YAML and protobuf, and back.
//
// Unlike apimachinery's encoders, nothing here writes to the object it is
// given, so the objects in the view can be encoded by many readers at once.
package codec

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const protobufMagic = "k8s\x00"

// Message is what the API's generated types implement.
type Message interface {
	Size() int
	MarshalToSizedBuffer([]byte) (int, error)
	Unmarshal([]byte) error
}

// Field numbers of runtime.Unknown, of every list type, and of metav1.WatchEvent.
const (
	envelopeType, envelopeRaw protowire.Number = 1, 2
	listMeta, listItem        protowire.Number = 1, 2
	eventType, eventObject    protowire.Number = 1, 2
	extensionRaw              protowire.Number = 1
)

// AppendProtobuf appends obj in Kubernetes' protobuf envelope.
func AppendProtobuf(buffer []byte, gvk schema.GroupVersionKind, obj runtime.Object) ([]byte, error) {
	message, ok := obj.(Message)
	if !ok {
		return nil, fmt.Errorf("%s has no protobuf form", gvk.Kind)
	}
	buffer, err := appendEnvelopeHead(buffer, gvk)
	if err != nil {
		return nil, err
	}
	return appendMessage(buffer, envelopeRaw, message)
}

// DecodeProtobuf fills obj from an envelope, and returns the kind that it names.
func DecodeProtobuf(data []byte, obj runtime.Object) (schema.GroupVersionKind, error) {
	message, ok := obj.(Message)
	if !ok {
		return schema.GroupVersionKind{}, errors.New("this kind has no protobuf form")
	}
	body, ok := bytes.CutPrefix(data, []byte(protobufMagic))
	if !ok {
		return schema.GroupVersionKind{}, fmt.Errorf("provided data does not appear to be a protobuf message, expected prefix %v", []byte(protobufMagic))
	}
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(body); err != nil {
		return schema.GroupVersionKind{}, err
	}
	return envelope.GroupVersionKind(), message.Unmarshal(envelope.Raw)
}

// maxNesting is the JSON and YAML decoders' own limit. The protobuf ones have none.
const maxNesting = 10_000

// nestsDeeper takes every field that can be read as a message for one.
func nestsDeeper(message []byte, levels int) bool {
	const leastPerLevel = 2
	for len(message) > leastPerLevel*levels {
		_, wireType, size := protowire.ConsumeField(message)
		if size < 0 {
			return false
		}
		if wireType == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message)
			if inner, _ := protowire.ConsumeBytes(message[tagSize:]); levels == 0 || nestsDeeper(inner, levels-1) {
				return true
			}
		}
		message = message[size:]
	}
	return false
}

func appendEnvelopeHead(buffer []byte, gvk schema.GroupVersionKind) ([]byte, error) {
	typeMeta := runtime.TypeMeta{APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind}
	return appendMessage(append(buffer, protobufMagic...), envelopeType, &typeMeta)
}

func appendMessage(buffer []byte, number protowire.Number, message Message) ([]byte, error) {
	size := message.Size()
	buffer = appendFieldHead(buffer, number, size)
	start := len(buffer)
	buffer = slices.Grow(buffer, size)[:start+size]
	_, err := message.MarshalToSizedBuffer(buffer[start:])
	return buffer, err
}

func appendFieldHead(buffer []byte, number protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(buffer, number, protowire.BytesType), uint64(size))
}

func fieldSize(number protowire.Number, size int) int {
	return protowire.SizeTag(number) + protowire.SizeBytes(size)
}

func appendProtobufListHead(buffer []byte, gvk schema.GroupVersionKind, meta *metav1.ListMeta, items []runtime.Object) ([]byte, error) {
	size := fieldSize(listMeta, meta.Size())
	for _, item := range items {
		message, ok := item.(Message)
		if !ok {
			return nil, fmt.Errorf("%s has no protobuf form", gvk.Kind)
		}
		size += fieldSize(listItem, message.Size())
	}
	buffer, err := appendEnvelopeHead(buffer, gvk)
	if err != nil {
		return nil, err
	}
	return appendMessage(appendFieldHead(buffer, envelopeRaw, size), listMeta, meta)
}
