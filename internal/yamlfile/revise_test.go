package yamlfile

import "testing"

func TestRevise(t *testing.T) {
	for name, test := range map[string]struct {
		text   string
		values map[string]string
		wanted string
	}{
		"nothing differs":     {"a:   1 # mine\r\n", map[string]string{"a": "1", "b": ""}, "a:   1 # mine\r\n"},
		"comments stay":       {"# top\na: 1 # mine\nb: [x]\n", map[string]string{"a": "x y"}, "# top\na: x y # mine\nb: [x]\n"},
		"only comments":       {"# top\n", map[string]string{"a": "b"}, "# top\na: b\n"},
		"an empty value goes": {"a: 1\nb: 2\n", map[string]string{"a": ""}, "b: 2\n"},
		"text stays text":     {"", map[string]string{"a": "null", "b": "x: #y"}, "a: \"null\"\nb: 'x: #y'\n"},
		"an empty mapping":    {"{}\n", map[string]string{"a": "b"}, "a: b\n"},
	} {
		if got, err := Revise([]byte(test.text), test.values); string(got) != test.wanted || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	// Rewriting it would drop the second.
	if got, err := Revise([]byte("a: 1\n---\nb: 2\n"), map[string]string{"a": "2"}); err == nil {
		t.Errorf("two documents became %q", got)
	}
	if got, err := Revise([]byte("---\n---\nb: 2\n"), map[string]string{"a": "x"}); string(got) != "b: 2\na: x\n" || err != nil {
		t.Errorf("after an empty document, got %q, %v", got, err)
	}
}
