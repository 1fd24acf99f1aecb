package apiserver

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"skiff/master/codec"
	"skiff/master/kinds"
	"skiff/master/registry"
)

// Larger buffers are left to the garbage collector.
const maxPooledBuffer = 64 << 10

var (
	statusKind = schema.GroupVersionKind{Version: "v1", Kind: "Status"}
	buffers    = sync.Pool{New: func() any { return new([]byte) }}
)

// encode answers with one object in the format that the client asked for.
func (x *exchange) encode(code int, gvk schema.GroupVersionKind, obj runtime.Object) error {
	format := x.wish.mediaFormat()
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	body, err := format.Append((*buffer)[:0], gvk, obj)
	if err != nil {
		return err
	}
	if cap(body) <= maxPooledBuffer {
		*buffer = body
	}
	if x.wantsPretty() {
		return x.sendIndented(code, body)
	}
	return x.send(code, string(format), body)
}

func (x *exchange) sendIndented(code int, compact []byte) error {
	var indented bytes.Buffer
	if err := json.Indent(&indented, compact, "", "  "); err != nil {
		return err
	}
	return x.send(code, string(codec.JSON), indented.Bytes())
}

// wantsPretty holds when asked, and otherwise for what people type at.
func (x *exchange) wantsPretty() bool {
	if x.wish.mediaFormat() != codec.JSON {
		return false
	}
	if x.r.URL.RawQuery != "" && x.query().Has("pretty") {
		pretty, _ := strconv.ParseBool(x.query().Get("pretty"))
		return pretty
	}
	agent := x.r.UserAgent()
	return strings.HasPrefix(agent, "curl") || strings.HasPrefix(agent, "Wget") || strings.HasPrefix(agent, "Mozilla")
}

// answer sends the result of a verb on the exchange's form.
func (x *exchange) answer(code int, result runtime.Object) error {
	x.reached(performed)
	obj, isObject := result.(kinds.Object)
	if !isObject {
		return x.encode(code, statusKind, result)
	}
	gvk, shown, err := x.present(obj, true)
	if err != nil {
		return err
	}
	return x.encode(code, gvk, shown)
}

// present returns an object as itself, as a table or as its metadata.
func (x *exchange) present(obj kinds.Object, withHeadings bool) (schema.GroupVersionKind, runtime.Object, error) {
	switch x.wish.as.Kind {
	case asTable:
		table, err := x.tabulate(registry.Page{Items: []kinds.Object{obj}, Meta: metav1.ListMeta{ResourceVersion: obj.GetResourceVersion()}}, withHeadings)
		return x.wish.as, table, err
	case asMetadata:
		return x.wish.as, x.metadataOf(obj), nil
	}
	return x.form.GVK, obj, nil
}

func (x *exchange) metadataOf(obj kinds.Object) *metav1.PartialObjectMetadata {
	partial := &metav1.PartialObjectMetadata{ObjectMeta: meta.AsPartialObjectMetadata(obj).ObjectMeta}
	partial.SetGroupVersionKind(x.wish.as.GroupVersion().WithKind(asMetadata))
	return partial
}

func (x *exchange) answerList(page registry.Page) error {
	x.reached(performed)
	if x.wish.as.Kind == asTable {
		table, err := x.tabulate(page, true)
		if err != nil {
			return err
		}
		return x.encode(http.StatusOK, x.wish.as, table)
	}
	list := codec.List{GVK: x.form.GVK.GroupVersion().WithKind(x.form.Resource.ListKind), Meta: page.Meta, Items: make([]runtime.Object, len(page.Items))}
	for i, obj := range page.Items {
		if list.Items[i] = obj; x.wish.as.Kind == asMetadataList {
			list.Items[i] = x.metadataOf(obj)
		}
	}
	if x.wish.as.Kind == asMetadataList {
		list.GVK = x.wish.as
	}
	if err := x.limitWriting(); err != nil {
		return err
	}
	format := x.wish.mediaFormat()
	if x.wantsPretty() {
		var compact bytes.Buffer
		if err := format.WriteList(&compact, list); err != nil {
			return err
		}
		return x.sendIndented(http.StatusOK, compact.Bytes())
	}
	x.start(http.StatusOK, string(format))
	return format.WriteList(x.w, list)
}
