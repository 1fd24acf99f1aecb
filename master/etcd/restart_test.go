package etcd

import (
	"strconv"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Each start replays more entries than raft keeps in memory, while it calls the election.
func TestRestartWithALongLog(t *testing.T) {
	const writes, starts = 300, 40
	dir := t.TempDir()
	for start := range starts {
		member, err := Start(t.Context(), dir)
		if err != nil {
			t.Fatal(err)
		}
		for i := 0; start == 0 && i < writes; i++ {
			put := &etcdserverpb.RequestOp_RequestPut{RequestPut: &etcdserverpb.PutRequest{Key: []byte(strconv.Itoa(i))}}
			if _, err := member.Txn(t.Context(), &etcdserverpb.TxnRequest{Success: []*etcdserverpb.RequestOp{{Request: put}}}); err != nil {
				t.Error(err)
			}
		}
		if revision := member.Revision(); revision != 1+writes {
			t.Errorf("start %d is at revision %d", start, revision)
		}
		member.Close()
	}
}
