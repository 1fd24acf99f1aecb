package kinds

import (
	"encoding/json"
	"math/rand"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/randfill"
)

// arbitrary fills in an object at random, with words that lead into the branches of the rules.
func arbitrary(kind *Kind, seed int64) Object {
	words := []string{"", "a", "a", "example.com/a", "cpu", "None", "Always", "Never", "Exists", "In", "RollingUpdate", "Indexed", "Localhost",
		"LoadBalancer", "ClientIP", "Limited", "Queue", "Resource", "External", "JSONPatch", "Container", "192.0.2.1", "192.0.2.0/24", "25%", "True"}
	obj := kind.New()
	randfill.New().RandSource(rand.NewSource(seed)).NilChance(0.4).NumElements(1, 2).MaxDepth(14).Funcs(
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewMilliQuantity(c.Int63n(4000)-500, resource.DecimalSI)
		},
		func(*metav1.FieldsV1, randfill.Continue) {},
		func(j *apiextensionsv1.JSON, _ randfill.Continue) { j.Raw = []byte("1") },
		func(r *runtime.RawExtension, _ randfill.Continue) { r.Raw = []byte("{}") },
	).Fill(obj)
	random := rand.New(rand.NewSource(seed))
	var reword func(v reflect.Value)
	reword = func(v reflect.Value) {
		switch v.Kind() {
		case reflect.String:
			if v.CanSet() {
				v.SetString(words[random.Intn(len(words))])
			}
		case reflect.Int32:
			if v.CanSet() {
				v.SetInt(int64(random.Intn(5) - 1))
			}
		case reflect.Pointer:
			reword(v.Elem())
		case reflect.Slice:
			for i := range v.Len() {
				reword(v.Index(i))
			}
		case reflect.Struct:
			for i := 0; v.Type() != reflect.TypeFor[resource.Quantity]() && i < v.NumField(); i++ {
				reword(v.Field(i))
			}
		}
	}
	reword(reflect.ValueOf(obj))
	if kind.Default != nil {
		kind.Default(obj)
	}
	return obj
}

func encode(t *testing.T, obj Object) string {
	t.Helper()
	text, err := json.MarshalIndent(obj, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func forArbitrary(t *testing.T, test func(t *testing.T, kind *Kind, seed int64)) {
	for _, kind := range All() {
		t.Run(kind.GVK.String(), func(t *testing.T) {
			for seed := range int64(40) {
				test(t, kind, 2*seed)
			}
		})
	}
}

func TestDefaultsAreIdempotent(t *testing.T) {
	forArbitrary(t, func(t *testing.T, kind *Kind, seed int64) {
		if kind.Default == nil {
			return
		}
		obj := arbitrary(kind, seed)
		once := encode(t, obj)
		kind.Default(obj)
		if twice := encode(t, obj); twice != once {
			t.Fatalf("seed %d: a second pass changed it:\n%s", seed, cmp.Diff(once, twice))
		}
	})
}

// The stored object is shared with every reader, and a panic would fail the request.
func TestRulesSurviveNonsenseAndSpareTheStoredObject(t *testing.T) {
	forArbitrary(t, func(t *testing.T, kind *Kind, seed int64) {
		old := arbitrary(kind, seed)
		before := encode(t, old)
		created := arbitrary(kind, seed)
		if kind.PrepareCreate != nil {
			kind.PrepareCreate(created)
		}
		if kind.Validate != nil {
			kind.Validate(created)
		}
		writes := append([]Part[Object]{{Prepare: kind.PrepareUpdate, Validate: kind.ValidateUpdate}}, kind.Parts...)
		if kind.Status != nil {
			writes = append(writes, Part[Object]{Prepare: kind.Status.Prepare, Validate: kind.Status.Validate})
		}
		for _, write := range writes {
			obj := arbitrary(kind, seed+1)
			if write.Prepare != nil {
				write.Prepare(obj, old)
			}
			if write.Validate != nil {
				write.Validate(obj, old)
			}
		}
		if kind.StoredAs != nil {
			kind.StoredAs.FromStored(kind.StoredAs.ToStored(old))
		}
		if after := encode(t, old); after != before {
			t.Fatalf("seed %d: the stored object changed:\n%s", seed, cmp.Diff(before, after))
		}
	})
}
