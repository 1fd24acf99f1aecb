package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skiff/master/etcd"
	"skiff/master/kinds"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) *Store {
	member, err := etcd.Start(t.Context(), t.TempDir())
	check(t, err)
	s, err := Open(t.Context(), member, make([]byte, KeySize))
	check(t, err)
	ended := make(chan error)
	go func() { ended <- s.Run(t.Context()) }()
	t.Cleanup(func() {
		check(t, <-ended)
		member.Close()
	})
	return s
}

func secret(name, value string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name, Labels: map[string]string{"size": fmt.Sprint(len(value))}}, Data: map[string][]byte{"key": []byte(value)}}
}

func write(t *testing.T, table *Table, old *Entry, obj kinds.Object) *Entry {
	t.Helper()
	entry, err := table.store.Commit(t.Context(), Transaction{Write: Write{table, old, obj}})
	check(t, err)
	return entry
}

func TestRefusedTransactionsChangeNothing(t *testing.T) {
	s := open(t)
	secrets, services := s.Table(kinds.Secrets.Kind), s.Table(kinds.Services.Kind)
	service := func(name string) *corev1.Service {
		return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name}, Spec: corev1.ServiceSpec{ClusterIPs: []string{"10.0.0.5"}}}
	}
	stale := write(t, secrets, nil, secret("first", "one"))
	write(t, secrets, stale, secret("first", "two"))
	write(t, services, nil, service("holder"))
	deposed, err := s.Lead(t.Context())
	check(t, err)
	_, err = s.Lead(t.Context())
	check(t, err)

	before, fresh := s.Revision(), Write{secrets, nil, secret("second", "")}
	for name, refused := range map[string]struct {
		Transaction
		want error
	}{
		"existing name": {Transaction{Write: Write{secrets, nil, secret("first", "")}}, ErrStale},
		"old version":   {Transaction{Write: Write{secrets, stale, nil}}, ErrStale},
		"changed guard": {Transaction{Write: fresh, Guards: []Guard{{secrets, stale}}}, ErrStale},
		"stale ledger":  {Transaction{Write: fresh, Ledgers: []Write{{secrets, stale, secret("first", "")}}}, ErrStale},
		"taken claim":   {Transaction{Write: Write{services, nil, service("rival")}}, ErrStale},
		"old leader":    {Transaction{Write: fresh, Term: deposed}, ErrDeposed},
		"too large":     {Transaction{Write: Write{secrets, nil, secret("big", strings.Repeat("x", etcd.MaxValueSize))}}, ErrTooLarge},
	} {
		if _, err := s.Commit(t.Context(), refused.Transaction); !errors.Is(err, refused.want) || s.Revision() != before {
			t.Errorf("%s: got %v at revision %d, want %v at %d", name, err, s.Revision(), refused.want, before)
		}
	}
}

func TestUnreadableValueFailsOnlyItsOwnReads(t *testing.T) {
	s := open(t)
	secrets := s.Table(kinds.Secrets.Kind)
	write(t, secrets, nil, secret("good", "one"))
	// A value that is moved to another name must not decrypt there.
	moved, err := secrets.encode(secret("good", "one"))
	check(t, err)
	_, err = s.transact(context.Background(), &pb.TxnRequest{Success: []*pb.RequestOp{put(secrets.prefix+"a/bad", secrets.seal("a/good", moved))}})
	check(t, err)

	view := ViewOf(s, kinds.Secrets)
	if secrets.Get("a", "bad").Err == nil || view.Absent("a", "bad") || len(view.List("a")) != 1 {
		t.Fatalf("the bad value is %+v, and the list %v", secrets.Get("a", "bad"), view.List("a"))
	}
	if found := secrets.Select(Query{Namespace: "a", Labels: labels.SelectorFromSet(labels.Set{"size": "9"})}).Entries; len(found) != 1 || found[0].Err == nil {
		t.Fatalf("a selector hid the bad value: %v", found)
	}
}

func TestWatcherThatNeverReadsIsDropped(t *testing.T) {
	s := open(t)
	secrets := s.Table(kinds.Secrets.Kind)
	watcher, err := secrets.Watch(Query{}, s.Revision())
	check(t, err)
	defer watcher.Stop()
	var entry *Entry
	for range maxBacklog>>20 + 2 {
		entry = write(t, secrets, entry, secret("a", strings.Repeat("x", 1<<20)))
	}
	if _, _, err := watcher.Take(); !errors.Is(err, ErrTooSlow) {
		t.Fatalf("got %v", err)
	}
}
