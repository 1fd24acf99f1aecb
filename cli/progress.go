package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

// progress implements provision.Reporter on standard error.
type progress struct {
	*cli.Context

	mu sync.Mutex
	// showing is set while lines may be rewritten, and warnings have to wait.
	showing  bool
	warnings []string
}

func newProgress(c *cli.Context) *progress { return &progress{Context: c} }

func (p *progress) Step(title string, work func() error) (err error) {
	p.Steps([]string{title}, func(step func(int, func() error) error) { err = step(0, work) })
	return err
}

// Steps shows running steps only on a terminal that has room to rewrite their lines.
func (p *progress) Steps(titles []string, work func(step func(int, func() error) error)) {
	width, height, err := term.GetSize(int(os.Stderr.Fd()))
	live := err == nil && len(titles) < height && width > 1 && os.Getenv("TERM") != "dumb"
	fit := func(line string) string { return string([]rune(line)[:min(len([]rune(line)), width-1)]) }
	p.mu.Lock()
	for _, title := range titles {
		if live {
			fmt.Fprintln(os.Stderr, fit(" … "+title))
		}
	}
	p.showing = true
	p.mu.Unlock()
	work(func(index int, work func() error) error {
		began := time.Now()
		err := work()
		line := fmt.Sprintf(" ✓ %s (%d ms)", titles[index], time.Since(began).Milliseconds())
		if err != nil {
			line = " ✗ " + titles[index]
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if above := len(titles) - index; live {
			fmt.Fprintf(os.Stderr, "\x1b[%dF\x1b[K%s\x1b[%[1]dE", above, fit(line))
		} else {
			fmt.Fprintln(os.Stderr, line)
		}
		return err
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.showing = false
	p.flush()
}

func (p *progress) Warn(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.warnings = append(p.warnings, text); !p.showing {
		p.flush()
	}
}

func (p *progress) flush() {
	for _, text := range p.warnings {
		fmt.Fprintln(os.Stderr, "warning:", text)
	}
	p.warnings = nil
}

func (p *progress) Confirm(question string) error {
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
