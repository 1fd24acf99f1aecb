package apiserver

import (
	"net/http"
	"slices"

	"github.com/munnerz/goautoneg"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"skiff/master/codec"
)

// Kinds that a client can ask to be given in place of the objects themselves.
const (
	asTable        = "Table"
	asMetadata     = "PartialObjectMetadata"
	asMetadataList = "PartialObjectMetadataList"
	asDiscovery    = "APIGroupDiscoveryList"
)

// wish is how the client wants to be answered. The zero wish is plain JSON.
type wish struct {
	format codec.Format
	as     schema.GroupVersionKind
}

// negotiate picks the first acceptable entry of the Accept header.
func (x *exchange) negotiate(offered ...string) error {
	accept := x.r.Header.Get("Accept")
	if accept == "" {
		return nil
	}
	for _, clause := range goautoneg.ParseAccept(accept) {
		candidate := wish{
			format: codec.Format(clause.Type + "/" + clause.SubType),
			as:     schema.GroupVersionKind{Group: clause.Params["g"], Version: clause.Params["v"], Kind: clause.Params["as"]},
		}
		if candidate.format == "*/*" || candidate.format == "application/*" {
			candidate.format = codec.JSON
		}
		if x.canGrant(candidate, offered) {
			x.wish = candidate
			return nil
		}
	}
	return refusal(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable, "only the following media types are accepted: ", formats(x.form))
}

func (x *exchange) canGrant(w wish, offered []string) bool {
	if w.format == codec.YAML && x.info.Verb == "watch" {
		return false
	}
	if w.as.Empty() {
		return slices.Contains(formats(x.form), w.format)
	}
	if !slices.Contains(offered, w.as.Kind) || !slices.Contains(formats(nil), w.format) {
		return false
	}
	if w.as.Kind == asDiscovery {
		return w.as == discoveryKind
	}
	return w.as.Group == metav1.GroupName && (w.as.Version == "v1" || w.as.Version == "v1beta1") &&
		(w.as.Kind != asTable || w.format != codec.Protobuf)
}

func (w wish) mediaFormat() codec.Format {
	if w.format == "" {
		return codec.JSON
	}
	return w.format
}
