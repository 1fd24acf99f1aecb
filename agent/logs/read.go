package logs

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"skiff/agent/inotify"
	"skiff/agent/mounts"
)

const (
	// bufferBytes is well over the longest record that conmon writes.
	bufferBytes = 64 << 10
	timeLayout  = "2006-01-02T15:04:05.000000000Z07:00"
)

// Options chooses what to read. The zero value is all that there is so far.
type Options struct {
	// Until, if set, follows the log until it is closed.
	Until      <-chan struct{}
	Since      time.Time
	TailLines  *int64
	LimitBytes *int64
	Timestamps bool
	// Stream is stdout, stderr, or empty for both.
	Stream string
}

var errLimit = errors.New("the limit is reached")

// Read copies the text of a log to out, from its oldest kept part. It calls
// flush before each wait for more.
func Read(ctx context.Context, path string, options Options, out io.Writer, flush func() error) (err error) {
	r := &reader{Options: options, path: path, out: bufio.NewWriter(out), records: bufio.NewReaderSize(nil, bufferBytes)}
	defer func() {
		if errors.Is(err, errLimit) {
			err = nil
		}
		err = errors.Join(err, r.out.Flush(), closeAll(r.parts))
	}()
	if r.parts, err = openParts(path); err != nil || len(r.parts) == 0 {
		return err
	}
	if options.TailLines != nil {
		if err := r.skipToTail(*options.TailLines); err != nil {
			return err
		}
	}
	if err := r.drain(ctx); err != nil || options.Until == nil {
		return err
	}
	for ended := false; !ended; {
		if ended, err = r.followPart(ctx, flush); err != nil {
			return err
		}
	}
	return nil
}

type reader struct {
	Options
	path string
	// parts are the files still to read. The last stays open, to be followed.
	parts   []*os.File
	records *bufio.Reader
	out     *bufio.Writer
	written int64
	midLine bool
}

func openParts(path string) (parts []*os.File, err error) {
	rotating.Lock()
	defer rotating.Unlock()
	paths, err := earlierParts(path)
	for _, name := range append(paths, heldPath(path), path) {
		file, openErr := os.Open(name)
		switch {
		case errors.Is(openErr, fs.ErrNotExist):
		case openErr != nil:
			err = errors.Join(err, openErr)
		case len(parts) > 0 && sameFile(parts[len(parts)-1], file):
			err = errors.Join(err, file.Close())
		default:
			parts = append(parts, file)
		}
	}
	return parts, err
}

func sameFile(a, b *os.File) bool {
	aInfo, aErr := a.Stat()
	bInfo, bErr := b.Stat()
	return aErr == nil && bErr == nil && os.SameFile(aInfo, bInfo)
}

func closeAll(files []*os.File) (err error) {
	for _, file := range files {
		err = errors.Join(err, file.Close())
	}
	return err
}

// skipToTail moves to the start of the last so many lines. A line may be
// several records, of which only the last is marked full.
func (r *reader) skipToTail(lines int64) error {
	block, last := make([]byte, bufferBytes), true
	for i, part := range slices.Backward(r.parts) {
		end, err := part.Seek(0, io.SeekEnd)
		for err == nil && end > 0 {
			start := max(end-bufferBytes, 0)
			text := block[:end-start]
			if _, err = part.ReadAt(text, start); err != nil {
				return err
			}
			text = text[:bytes.LastIndexByte(text, '\n')+1]
			for len(text) > 0 {
				from := bytes.LastIndexByte(text[:len(text)-1], '\n') + 1
				if from == 0 && start > 0 {
					break // this record begins in the block before
				}
				if record, valid := parse(text[from:]); valid && (!record.partial || last) {
					if last = false; lines == 0 {
						_, err = part.Seek(start+int64(len(text)), io.SeekStart)
						skipped := r.parts[:i]
						r.parts = r.parts[i:]
						return errors.Join(err, closeAll(skipped))
					}
					lines--
				}
				text = text[:from]
			}
			end = min(start+int64(len(text)), end-1)
		}
		if err == nil {
			_, err = part.Seek(0, io.SeekStart)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// drain copies every whole record that is in the open parts.
func (r *reader) drain(ctx context.Context) error {
	for r.records.Reset(r.parts[0]); ctx.Err() == nil; {
		line, err := r.records.ReadSlice('\n')
		switch {
		case err == nil:
			err = r.emit(line)
		case errors.Is(err, bufio.ErrBufferFull):
			err = nil // not a record
		case errors.Is(err, io.EOF) && len(r.parts) > 1:
			err, r.parts = r.parts[0].Close(), r.parts[1:]
			r.records.Reset(r.parts[0])
		case errors.Is(err, io.EOF):
			_, err = r.parts[0].Seek(-int64(len(line)), io.SeekCurrent)
			return err
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// followPart follows the current file until it is replaced or the log has ended.
func (r *reader) followPart(ctx context.Context, flush func() error) (ended bool, err error) {
	changed := make(chan struct{}, 1)
	// Replacing the file changes its count of links, which is an attribute.
	stop, err := inotify.Watch(mounts.FilePath(r.parts[0]), unix.IN_MODIFY|unix.IN_ATTRIB, func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return false, err
	}
	defer stop()
	for {
		replaced, err := r.addNewParts()
		if err == nil {
			err = r.drain(ctx)
		}
		if err != nil || replaced || ended {
			return ended, err
		}
		if err := errors.Join(r.out.Flush(), flush()); err != nil {
			return false, err
		}
		select {
		case <-changed:
		case <-r.Until:
			ended = true
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

// addNewParts queues the files that came after the current one.
func (r *reader) addNewParts() (found bool, err error) {
	current, currentErr := r.parts[0].Stat()
	if named, err := os.Stat(r.path); err != nil || currentErr != nil || os.SameFile(current, named) {
		return false, currentErr
	}
	parts, err := openParts(r.path)
	known := 1 + slices.IndexFunc(parts, func(part *os.File) bool { return sameFile(part, r.parts[0]) })
	if known == 0 { // it is gone, and whatever is older than it has been read
		for ; known < len(parts)-1; known++ {
			if info, err := parts[known].Stat(); err != nil || info.ModTime().After(current.ModTime()) {
				break
			}
		}
	}
	r.parts = append(r.parts, parts[known:]...)
	return len(parts) > known, errors.Join(err, closeAll(parts[:known]))
}

// record is one line of the file: "<time> <stream> <F or P> <text>\n".
type record struct {
	time, stream, text []byte
	partial            bool
}

func parse(line []byte) (r record, valid bool) {
	space := []byte{' '}
	var tag []byte
	r.time, line, _ = bytes.Cut(line, space)
	r.stream, line, _ = bytes.Cut(line, space)
	tag, r.text, valid = bytes.Cut(line, space)
	if r.partial = string(tag) == "P"; r.partial {
		r.text = bytes.TrimSuffix(r.text, []byte{'\n'})
	}
	return r, valid
}

func (r *reader) emit(line []byte) error {
	record, valid := parse(line)
	if !valid || r.Stream != "" && string(record.stream) != r.Stream {
		return nil
	}
	if r.Timestamps || !r.Since.IsZero() {
		var at time.Time
		if valid := at.UnmarshalText(record.time) == nil; !valid || at.Before(r.Since) {
			return nil
		}
		if r.Timestamps && !r.midLine {
			if err := r.write(append(at.UTC().AppendFormat(nil, timeLayout), ' ')); err != nil {
				return err
			}
		}
	}
	r.midLine = record.partial
	return r.write(record.text)
}

func (r *reader) write(text []byte) error {
	if r.LimitBytes != nil {
		text = text[:min(int64(len(text)), *r.LimitBytes-r.written)]
	}
	_, err := r.out.Write(text)
	if r.written += int64(len(text)); err == nil && r.LimitBytes != nil && r.written >= *r.LimitBytes {
		return errLimit
	}
	return err
}
