package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

// progress implements provision.Reporter on standard error.
type progress struct{ *cli.Context }

// Step shows a running step only on a terminal, where its line can be rewritten.
func (p progress) Step(title string, work func() error) error {
	rewind := ""
	if term.IsTerminal(int(os.Stderr.Fd())) {
		fmt.Fprintf(os.Stderr, " … %s", title)
		rewind = "\r"
	}
	began := time.Now()
	if err := work(); err != nil {
		fmt.Fprintf(os.Stderr, "%s ✗ %s\n", rewind, title)
		return err
	}
	fmt.Fprintf(os.Stderr, "%s ✓ %s (%d ms)\n", rewind, title, time.Since(began).Milliseconds())
	return nil
}

func (p progress) Confirm(question string) error {
	if p.Bool("yes") {
		return nil
	}
	fmt.Fprintf(os.Stderr, "%s [y/N] ", question)
	answered := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answered <- line
	}()
	var line string
	select {
	case line = <-answered:
	case <-p.Done():
	}
	if !strings.HasSuffix(line, "\n") {
		fmt.Fprintln(os.Stderr)
	}
	if answer := strings.ToLower(strings.TrimSpace(line)); answer == "y" || answer == "yes" {
		return nil
	}
	return errors.New("nothing was deleted; answer y, or add --yes")
}
