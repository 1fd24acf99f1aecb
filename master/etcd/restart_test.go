package etcd

import (
	"bytes"
	"strconv"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
)

func put(t *testing.T, member *Member, key string, value []byte) error {
	request := &etcdserverpb.RequestOp_RequestPut{RequestPut: &etcdserverpb.PutRequest{Key: []byte(key), Value: value}}
	_, err := member.Txn(t.Context(), &etcdserverpb.TxnRequest{Success: []*etcdserverpb.RequestOp{{Request: request}}})
	return err
}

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
			if err := put(t, member, strconv.Itoa(i), nil); err != nil {
				t.Error(err)
			}
		}
		if revision := member.Revision(); revision != 1+writes {
			t.Errorf("start %d is at revision %d", start, revision)
		}
		member.Close()
	}
}

func TestRestartFreesAFullFile(t *testing.T) {
	const quota, mostWrites = 16 << 20, 200
	dir, value := t.TempDir(), bytes.Repeat([]byte("v"), 1<<20)
	member, err := start(t.Context(), dir, quota)
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < mostWrites && err == nil; i++ {
		err = put(t, member, "rewritten", value)
		member.embedded.Server.Backend().ForceCommit()
	}
	if member.Close(); err == nil {
		t.Fatal("the file never filled")
	}

	if member, err = start(t.Context(), dir, quota); err != nil {
		t.Fatal(err)
	}
	defer member.Close()
	if err := put(t, member, "new", value); err != nil {
		t.Errorf("a write after the restart: %v", err)
	}
	if err := member.Healthy(); err != nil {
		t.Error(err)
	}
	kept, err := member.Range(t.Context(), "rewritten", "s", mvcc.RangeOptions{})
	if err != nil || len(kept.KVs) != 1 || !bytes.Equal(kept.KVs[0].Value, value) {
		t.Errorf("the stored value is lost: %v", err)
	}
}
