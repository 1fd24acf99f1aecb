package control

import (
	"golang.org/x/sync/errgroup"
)

// maxBatch writes at once share their disk syncs without starving other writers.
const maxBatch = 64

// Each calls do for the items in growing batches, and stops after the first
// batch with a failure. So a refusal that applies to all costs one attempt.
func Each[T any](items []T, do func(T) error) error {
	for size := 1; len(items) > 0; size = min(4*size, maxBatch) {
		var batch errgroup.Group
		size = min(size, len(items))
		for _, item := range items[:size] {
			batch.Go(func() error { return do(item) })
		}
		if err := batch.Wait(); err != nil {
			return err
		}
		items = items[size:]
	}
	return nil
}
