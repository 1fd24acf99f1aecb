package tunnel

import (
	"net"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
)

func TestSilenceIsToldFromHangingUp(t *testing.T) {
	for _, silent := range []bool{false, true} {
		master, agent := net.Pipe()
		config := sessionConfig()
		if silent {
			config.KeepAliveInterval, config.ConnectionWriteTimeout = time.Millisecond, time.Millisecond
		} else if err := agent.Close(); err != nil {
			t.Fatal(err)
		}
		session, err := yamux.Client(master, config)
		if err != nil {
			t.Fatal(err)
		}
		if got := FellSilent(session); got != silent {
			t.Errorf("FellSilent is %t, and should be %t", got, silent)
		}
	}
}
