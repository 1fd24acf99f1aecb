package agent

import (
	"context"
	"errors"
)

// Run runs the agent until ctx ends. Containers keep running when it returns.
func Run(ctx context.Context, config Config) error { return errors.ErrUnsupported }

// StopPods stops every container gracefully and unmounts what the pods used. It
// keeps their data, and needs that no agent is running.
func StopPods(ctx context.Context, config Config) error { return errors.ErrUnsupported }
