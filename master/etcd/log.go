package etcd

import (
	"log/slog"
	"slices"

	"go.uber.org/zap/zapcore"
)

// harmless is what etcd calls an error when the first election comes before its
// first commit to the database. It tries again by itself.
const harmless = "failed to update storage version"

// logCore passes etcd's errors to the master's log.
type logCore struct{ fields []zapcore.Field }

func (logCore) Enabled(level zapcore.Level) bool { return level >= zapcore.ErrorLevel }

func (c logCore) With(fields []zapcore.Field) zapcore.Core {
	return logCore{slices.Concat(c.fields, fields)}
}

func (c logCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) && entry.Message != harmless {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c logCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	details := zapcore.NewMapObjectEncoder()
	for _, field := range slices.Concat(c.fields, fields) {
		field.AddTo(details)
	}
	slog.Error("etcd: "+entry.Message, "details", details.Fields)
	return nil
}

func (logCore) Sync() error { return nil }
