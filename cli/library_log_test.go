package cli

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/go-logr/logr"
)

func TestLibraryLogKeepsOnlyRealErrors(t *testing.T) {
	var text strings.Builder
	logger := logr.FromSlogHandler(libraryLog{slog.NewTextHandler(&text, nil)}).WithName("library").WithValues("key", "value")
	logger.Error(fmt.Errorf("read: %w", net.ErrClosed), "noise")
	logger.Error(io.ErrUnexpectedEOF, "trouble")
	if strings.Contains(text.String(), "noise") || !strings.Contains(text.String(), "trouble") {
		t.Errorf("the log is %q", text.String())
	}
}
