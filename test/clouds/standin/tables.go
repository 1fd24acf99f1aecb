package standin

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
)

// pageSize is how many resources a page looks at. The filter comes after, so a page may be empty.
const pageSize = 3

// collection is what is common to the tables.
type collection interface {
	answer(r *request) (json.RawMessage, error)
	paths() []string
	show(path string) json.RawMessage
	// userOf returns a resource that keeps another from being deleted, if it has one.
	userOf(path string) string
}

// table holds one kind of Compute resource, by paths such as "global/networks/NAME".
type table[T any] struct {
	name, kind string
	// admit refuses a resource that is new or changed, or completes it.
	admit func(r *request, path string, value *T) error
	// mutable allows patch and update.
	mutable bool
	// These are optional. holds returns links, and derive fills in what follows from other resources.
	holds    func(value *T) []string
	derive   func(path string, value *T)
	creation func(path string, value *T) change
	deletion func(path string, value *T) (change, error)
	verbs    map[string]func(r *request, path string, value *T) (change, error)
	readers  map[string]func(r *request, path string, value *T) (json.RawMessage, error)

	cloud *Cloud
	items map[string]*entry[T]
}

type entry[T any] struct {
	value *T
	// busy is set while an operation runs on it, and made once the first has ended.
	busy, made bool
}

func declare[T any](c *Cloud, t table[T]) *table[T] {
	t.cloud, t.items = c, map[string]*entry[T]{}
	c.collections[t.name] = &t
	return &t
}

func (t *table[T]) paths() []string { return slices.Sorted(maps.Keys(t.items)) }

// all includes those that are still being made.
func (t *table[T]) all() iter.Seq2[string, *T] { return t.where(false) }

// inEffect does not.
func (t *table[T]) inEffect() iter.Seq2[string, *T] { return t.where(true) }

func (t *table[T]) where(made bool) iter.Seq2[string, *T] {
	return func(yield func(string, *T) bool) {
		for _, path := range t.paths() {
			if e := t.items[path]; e != nil && (e.made || !made) && !yield(path, e.value) {
				return
			}
		}
	}
}

// at is nil if a link leads nowhere.
func (t *table[T]) at(link string) *T {
	if e := t.items[pathOf(link)]; e != nil {
		return e.value
	}
	return nil
}

func (t *table[T]) show(path string) json.RawMessage {
	if t.derive != nil {
		t.derive(path, t.items[path].value)
	}
	return encode(t.items[path].value)
}

func (t *table[T]) userOf(used string) string {
	for path, value := range t.all() {
		if t.holds != nil && slices.Contains(t.holds(value), linkRoot+used) {
			return path
		}
	}
	return ""
}

// resolve follows a reference that the caller needs a permission for, and spells it out.
func (t *table[T]) resolve(r *request, field string, reference *string, permission string) (*T, error) {
	path := pathOf(*reference)
	if !whole(`(global|(regions|zones)/[-a-z0-9]+)/` + t.name + `/[-a-z0-9]+`).MatchString(path) {
		return nil, invalid(field, *reference, "The URL is malformed.")
	}
	if err := t.cloud.authorize(r, "compute."+t.name+"."+permission); err != nil {
		return nil, err
	}
	e := t.items[path]
	if e == nil {
		return nil, notFound(path)
	}
	if !e.made {
		return nil, notReady(path)
	}
	*reference = linkRoot + path
	return e.value, nil
}

func (t *table[T]) answer(r *request) (json.RawMessage, error) {
	switch r.verb {
	case "list", "aggregatedList":
		return t.list(r)
	case "insert":
		return t.insert(r)
	}
	path := r.Path
	if t.verbs[r.verb] != nil || t.readers[r.verb] != nil {
		path = strings.TrimSuffix(path, "/"+r.verb)
	}
	e := t.items[path]
	var work change
	var err error
	switch rewrite := t.mutable && (r.verb == "patch" || r.verb == "update"); {
	case !rewrite && path == r.Path && r.verb != "get" && r.verb != "delete":
		return nil, errNotSimulated
	case e == nil:
		return nil, notFound(path)
	case r.verb == "get":
		return t.show(path), nil
	case t.readers[r.verb] != nil:
		return t.readers[r.verb](r, path, e.value)
	case e.busy:
		return nil, notReady(path)
	case r.verb == "delete":
		work, err = t.remove(path)
	case rewrite:
		work, err = t.rewrite(r, path)
	default:
		work, err = t.verbs[r.verb](r, path, e.value)
	}
	if err != nil {
		return nil, err
	}
	return t.cloud.operate(r, path, &e.busy, work), nil
}

// identify adds the fields that Google gives every resource.
func (t *table[T]) identify(at string, body json.RawMessage) *T {
	t.cloud.serial++
	fields := *decode[map[string]json.RawMessage](body)
	for name, value := range map[string]string{
		"kind": "compute#" + t.kind, "id": strconv.FormatUint(1<<60+t.cloud.serial, 10), "name": path.Base(at), "selfLink": linkRoot + at, "creationTimestamp": now(),
		strings.TrimSuffix(path.Dir(scope(at)), "s"): linkRoot + scope(at),
	} {
		fields[name] = encode(value)
	}
	return decode[T](encode(fields))
}

// provide adds a resource that comes with another.
func (t *table[T]) provide(path string, value T) {
	t.items[path] = &entry[T]{value: t.identify(path, encode(&value)), made: true}
}

func (t *table[T]) insert(r *request) (json.RawMessage, error) {
	given := decode[struct{ Name, Description string }](r.body)
	path := r.Path + "/" + given.Name
	switch {
	case t.admit == nil:
		return nil, errNotSimulated
	case given.Name == "":
		return nil, invalid("name", "", "Must be given.")
	case len(given.Description) > 2048:
		return nil, invalid("description", given.Description, "Must be at most 2048 characters.")
	case t.items[path] != nil:
		return nil, refuse(http.StatusConflict, "alreadyExists", "The resource 'projects/%s/%s' already exists", Project, path)
	}
	e := &entry[T]{value: t.identify(path, r.body)}
	if err := t.admit(r, path, e.value); err != nil {
		return nil, err
	}
	var own change
	if t.creation != nil {
		own = t.creation(path, e.value)
	}
	if most, limited := t.cloud.quotas[t.name]; limited && len(t.items) >= most {
		own.failure = refuse(http.StatusForbidden, "QUOTA_EXCEEDED", "Quota '%s' exceeded.  Limit: %d.0.", strings.ToUpper(t.name), most)
	}
	t.items[path] = e
	own.commit, own.undo = then(func() { e.made = true }, own.commit), then(func() { delete(t.items, path) }, own.undo)
	return t.cloud.operate(r, path, &e.busy, own), nil
}

func then(first, optional func()) func() {
	return func() {
		if first(); optional != nil {
			optional()
		}
	}
}

func (t *table[T]) remove(path string) (own change, err error) {
	for _, other := range t.cloud.collections {
		if user := other.userOf(path); user != "" {
			return own, refuse(http.StatusBadRequest, "resourceInUseByAnotherResource", "The %s resource 'projects/%s/%s' is already being used by 'projects/%[2]s/%[4]s'", t.kind, Project, path, user)
		}
	}
	if t.deletion != nil {
		if own, err = t.deletion(path, t.items[path].value); err != nil {
			return own, err
		}
	}
	// Nothing may come to depend on it in the meantime.
	t.items[path].made = false
	own.commit, own.undo = then(func() { delete(t.items, path) }, own.commit), then(func() { t.items[path].made = true }, own.undo)
	return own, nil
}

func (t *table[T]) rewrite(r *request, path string) (change, error) {
	before := *decode[map[string]json.RawMessage](t.show(path))
	if r.verb == "patch" {
		var err error
		if r.body, err = jsonpatch.MergePatch(t.show(path), r.body); err != nil {
			return change{}, err
		}
	}
	after := *decode[map[string]json.RawMessage](r.body)
	for _, fixed := range []string{"name", "network"} {
		if after[fixed] != nil && pathOf(*decode[string](after[fixed])) != pathOf(*decode[string](before[fixed])) {
			return change{}, invalid(fixed, string(after[fixed]), "It cannot be changed.")
		}
	}
	for _, kept := range []string{"kind", "id", "name", "selfLink", "creationTimestamp"} {
		after[kept] = before[kept]
	}
	value := decode[T](encode(after))
	return change{commit: func() { t.items[path].value = value }}, t.admit(r, path, value)
}

func (t *table[T]) list(r *request) (json.RawMessage, error) {
	wanted, err := parseFilter(r.query.Get("filter"))
	after, tokenErr := base64.URLEncoding.DecodeString(r.query.Get("pageToken"))
	size, _ := strconv.Atoi(r.query.Get("maxResults"))
	if err != nil {
		return nil, err
	}
	if tokenErr != nil || size > 500 {
		return nil, fmt.Errorf("the pageToken or maxResults is wrong in %v", r.query)
	}
	aggregated := r.verb == "aggregatedList"
	paths := slices.DeleteFunc(t.paths(), func(at string) bool { return at <= string(after) || !aggregated && path.Dir(at) != r.Path })
	page := map[string]json.RawMessage{}
	if len(paths) > pageSize {
		paths = paths[:pageSize]
		page["nextPageToken"] = encode(base64.URLEncoding.EncodeToString([]byte(paths[pageSize-1])))
	}
	found := map[string][]json.RawMessage{}
	for _, at := range paths {
		if wanted(path.Base(at)) {
			found[scope(at)] = append(found[scope(at)], t.show(at))
		}
	}
	if items := found[scope(r.Path)]; !aggregated && items != nil {
		page["items"] = encode(items)
	}
	if aggregated {
		byScope := map[string]json.RawMessage{}
		for _, place := range scopes {
			byScope[place] = json.RawMessage(`{"warning": {"code": "NO_RESULTS_ON_PAGE", "message": "There are no results for this scope on this page."}}`)
			if found[place] != nil {
				byScope[place] = encode(map[string][]json.RawMessage{t.name: found[place]})
			}
		}
		page["items"] = encode(byScope)
	}
	return encode(page), nil
}

// parseFilter knows the regular expressions on names.
func parseFilter(filter string) (func(name string) bool, error) {
	if filter == "" {
		return func(string) bool { return true }, nil
	}
	parts := whole(`name (eq|ne) (?:"([^"]*)"|'([^']*)'|([^"' ]+))`).FindStringSubmatch(filter)
	if parts == nil {
		return nil, fmt.Errorf("the filter %q: %w", filter, errNotSimulated)
	}
	expression, err := regexp.Compile("^(?:" + parts[2] + parts[3] + parts[4] + ")$")
	return func(name string) bool { return expression.MatchString(name) == (parts[1] == "eq") }, err
}
