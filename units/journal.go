package units

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/coreos/go-systemd/v22/journal"
)

// LogHandler writes text to standard error. Where that is the journal, each entry
// has its priority, and each attribute is also a field: pod becomes SKIFF_POD.
func LogHandler(identifier string, level slog.Level) slog.Handler {
	options := &slog.HandlerOptions{Level: level}
	if toJournal, _ := journal.StderrIsJournalStream(); !toJournal {
		return slog.NewTextHandler(os.Stderr, options)
	}
	options.ReplaceAttr = func(groups []string, attribute slog.Attr) slog.Attr {
		if len(groups) == 0 && slices.Contains([]string{slog.TimeKey, slog.LevelKey, slog.MessageKey}, attribute.Key) {
			return slog.Attr{}
		}
		return attribute
	}
	writer := &journalWriter{identifier: identifier}
	return journalHandler{Handler: slog.NewTextHandler(&writer.text, options), writer: writer}
}

type journalWriter struct {
	sync.Mutex
	identifier string
	text       bytes.Buffer
}

// journalHandler has the Handler in it spell out the attributes.
type journalHandler struct {
	slog.Handler
	writer     *journalWriter
	attributes []slog.Attr
}

func (h journalHandler) WithAttrs(attributes []slog.Attr) slog.Handler {
	return journalHandler{h.Handler.WithAttrs(attributes), h.writer, slices.Concat(h.attributes, attributes)}
}

func (h journalHandler) WithGroup(name string) slog.Handler {
	return journalHandler{h.Handler.WithGroup(name), h.writer, h.attributes}
}

func (h journalHandler) Handle(ctx context.Context, record slog.Record) error {
	h.writer.Lock()
	h.writer.text.Reset()
	err := h.Handler.Handle(ctx, record)
	message := strings.TrimSpace(record.Message + " " + h.writer.text.String())
	h.writer.Unlock()
	if err != nil {
		return err
	}
	fields := map[string]string{"SYSLOG_IDENTIFIER": h.writer.identifier}
	add := func(attribute slog.Attr) bool {
		fields[fieldName(attribute.Key)] = attribute.Value.Resolve().String()
		return true
	}
	for _, attribute := range h.attributes {
		add(attribute)
	}
	record.Attrs(add)
	return journal.Send(message, priorityOf(record.Level), fields)
}

func fieldName(key string) string {
	return "SKIFF_" + strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToUpper(key))
}

func priorityOf(level slog.Level) journal.Priority {
	switch {
	case level >= slog.LevelError:
		return journal.PriErr
	case level >= slog.LevelWarn:
		return journal.PriWarning
	case level >= slog.LevelInfo:
		return journal.PriInfo
	}
	return journal.PriDebug
}
