package standin

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/api/compute/v1"
)

// document is a discovery document, or one of the resources in it.
type document struct {
	ServicePath string
	Parameters  map[string]*schema
	Schemas     map[string]*schema
	Resources   map[string]*document
	Methods     map[string]*method
}

type method struct {
	ID, HTTPMethod, Path, FlatPath string
	Parameters                     map[string]*schema
	Request                        *schema
	Scopes                         []string

	document *document
	segments []string
}

// schema describes a parameter, or a part of a body.
type schema struct {
	Ref                                          string `json:"$ref"`
	Type, Format, Pattern, Description, Location string
	Required, Repeated, ReadOnly                 bool
	Enum                                         []string
	Properties                                   map[string]*schema
	Items, AdditionalProperties                  *schema
	Annotations                                  struct{ Required []string }
}

// methods are by their number of path segments.
var methods = map[int][]*method{}

// loadDocuments reads them from the source of the client library that is linked in.
func loadDocuments() error {
	entry := reflect.ValueOf(compute.NewService).Pointer()
	source, _ := runtime.FuncForPC(entry).FileLine(entry)
	for _, service := range []string{"compute", "iam", "cloudresourcemanager"} {
		text, err := os.ReadFile(filepath.Join(filepath.Dir(source), "../..", service, "v1", service+"-api.json"))
		root := new(document)
		if err == nil {
			err = json.Unmarshal(text, root)
		}
		if err != nil {
			return err
		}
		root.index(root)
	}
	return nil
}

func (d *document) index(root *document) {
	for _, m := range d.Methods {
		m.document, m.segments = root, strings.Split("/"+root.ServicePath+m.FlatPath, "/")
		methods[len(m.segments)] = append(methods[len(m.segments)], m)
	}
	for _, resource := range d.Resources {
		resource.index(root)
	}
}

// findMethod prefers a literal segment to a variable one.
func findMethod(r *http.Request) (found *method) {
	segments := strings.Split(r.URL.Path, "/")
	for _, m := range methods[len(segments)] {
		if m.HTTPMethod == r.Method && slices.EqualFunc(m.segments, segments, fitsSegment) && (found == nil || strings.Count(m.FlatPath, "{") < strings.Count(found.FlatPath, "{")) {
			found = m
		}
	}
	return found
}

func fitsSegment(template, segment string) bool {
	_, verb, variable := strings.Cut(template, "}")
	if !variable {
		return template == segment
	}
	value, ends := strings.CutSuffix(segment, verb)
	return ends && value != "" && !strings.Contains(value, ":")
}

var expressions sync.Map

// whole compiles an expression that has to match all of a text.
func whole(expression string) *regexp.Regexp {
	known, ok := expressions.Load(expression)
	if !ok {
		known = regexp.MustCompile("^(?:" + expression + ")$")
		expressions.Store(expression, known)
	}
	return known.(*regexp.Regexp)
}

var variables = strings.NewReplacer("{+", "(?P<", "{", "(?P<", "}", ">.+)")

// check returns all the ways in which a request breaks the document.
func (m *method) check(r *http.Request, body []byte) (err error) {
	template := whole("/" + m.document.ServicePath + variables.Replace(m.Path))
	for i, value := range template.FindStringSubmatch(r.URL.Path)[1:] {
		name := template.SubexpNames()[i+1]
		err = errors.Join(err, m.Parameters[name].checkText(name, value))
	}
	query := r.URL.Query()
	for name, values := range query {
		parameter := m.Parameters[name]
		if parameter == nil {
			parameter = m.document.Parameters[name]
		}
		if parameter == nil || parameter.Location != "query" || len(values) > 1 && !parameter.Repeated {
			return fmt.Errorf("the parameter %s is unknown or repeated", name)
		}
		for _, value := range values {
			err = errors.Join(err, parameter.checkText(name, value))
		}
	}
	for name, parameter := range m.Parameters {
		if parameter.Required && parameter.Location == "query" && !query.Has(name) {
			err = errors.Join(err, fmt.Errorf("the parameter %s is missing", name))
		}
	}
	switch {
	case m.Request == nil && len(body) > 0:
		return errors.Join(err, errors.New("the method takes no body"))
	case m.Request == nil:
		return err
	case r.Header.Get("Content-Type") != "application/json":
		return errors.Join(err, errors.New("the body is not declared as JSON"))
	}
	return errors.Join(err, m.checkValue("resource", m.Request, body))
}

func (s *schema) checkText(where, text string) (err error) {
	switch {
	case s.Pattern != "" && !whole(s.Pattern).MatchString(text):
		err = fmt.Errorf("it does not match %s", s.Pattern)
	case s.Enum != nil && !slices.Contains(s.Enum, text):
		err = fmt.Errorf("it is not among %v", s.Enum)
	case s.Type == "boolean":
		_, err = strconv.ParseBool(text)
	case s.Format == "byte":
		_, err = base64.StdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(text))
	case s.Format == "int32" || s.Format == "int64":
		bits, _ := strconv.Atoi(s.Format[3:])
		_, err = strconv.ParseInt(text, 10, bits)
	case s.Format == "uint32" || s.Format == "uint64":
		bits, _ := strconv.Atoi(s.Format[4:])
		_, err = strconv.ParseUint(text, 10, bits)
	}
	if err != nil {
		return fmt.Errorf("%s is %q: %w", where, text, err)
	}
	return nil
}

func (m *method) checkValue(where string, s *schema, value json.RawMessage) (err error) {
	if s.Ref != "" {
		s = m.document.Schemas[s.Ref]
	}
	if string(value) == "null" && m.HTTPMethod == http.MethodPatch {
		return nil
	}
	var (
		fields map[string]json.RawMessage
		items  []json.RawMessage
		text   string
	)
	switch s.Type {
	case "object":
		if json.Unmarshal(value, &fields) == nil {
			return m.checkFields(where, s, fields)
		}
	case "array":
		if json.Unmarshal(value, &items) == nil {
			element := *s.Items
			if s.Pattern != "" {
				element.Pattern = s.Pattern
			}
			for i, item := range items {
				err = errors.Join(err, m.checkValue(fmt.Sprintf("%s[%d]", where, i), &element, item))
			}
			return err
		}
	case "string":
		if json.Unmarshal(value, &text) == nil {
			return s.checkText(where, text)
		}
	default:
		if !strings.ContainsAny(string(value), `"[{`) {
			return s.checkText(where, string(value))
		}
	}
	return fmt.Errorf("%s is %s, which is no %s", where, value, s.Type)
}

func (m *method) checkFields(where string, s *schema, fields map[string]json.RawMessage) (err error) {
	// A resource that was read may be written back as it came.
	rewrite := m.HTTPMethod == http.MethodPut || m.HTTPMethod == http.MethodPatch
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		field := s.Properties[name]
		if field == nil {
			field = s.AdditionalProperties
		}
		switch {
		case field == nil:
			err = errors.Join(err, fmt.Errorf("%s.%s is unknown", where, name))
		case !rewrite && (field.ReadOnly || strings.HasPrefix(strings.ToLower(field.Description), "[output only]")):
			err = errors.Join(err, fmt.Errorf("%s.%s is output only", where, name))
		default:
			err = errors.Join(err, m.checkValue(where+"."+name, field, fields[name]))
		}
	}
	for name, field := range s.Properties {
		if fields[name] == nil && slices.Contains(field.Annotations.Required, m.ID) {
			err = errors.Join(err, fmt.Errorf("%s.%s is required", where, name))
		}
	}
	return err
}
