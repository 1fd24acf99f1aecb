package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"skiff/master/etcd"
	"skiff/master/kinds"
)

// Why a transaction was refused.
var (
	// ErrStale says that something it relied on has changed. The view now shows how.
	ErrStale = errors.New("the cluster changed during the write")
	// ErrDeposed says that the writer no longer leads.
	ErrDeposed  = errors.New("another master leads now")
	ErrTooLarge = fmt.Errorf("the object is larger than %d bytes", etcd.MaxValueSize)
)

// Term identifies one leadership. The zero Term is that of a writer who needs none.
type Term int64

// Write replaces one object. Old is nil to create it, and New to delete it.
type Write struct {
	Table *Table
	Old   *Entry
	New   kinds.Object
}

// Guard is an object that has to be as it was read.
type Guard struct {
	Table *Table
	Entry *Entry
}

// Transaction is applied whole or not at all, at one revision.
type Transaction struct {
	Write
	// Ledgers record the write's effect, as on a quota. The view shows them after it.
	Ledgers []Write
	Guards  []Guard
	Term    Term
}

// Lead starts a new term, after which no write of an earlier one succeeds. The
// view then holds everything that earlier leaders wrote.
func (s *Store) Lead(ctx context.Context) (Term, error) {
	response, err := s.transact(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{put(leaderKey, nil)}})
	if err != nil {
		return 0, fmt.Errorf("take the lead: %w", err)
	}
	return Term(response.Header.Revision), nil
}

// Commit returns the object as stored, or nil after a deletion, once the
// transaction is durable and the view shows it.
func (s *Store) Commit(ctx context.Context, transaction Transaction) (*Entry, error) {
	request := &pb.TxnRequest{}
	path, value, err := transaction.addTo(request)
	for _, ledger := range transaction.Ledgers {
		if err == nil {
			_, _, err = ledger.addTo(request)
		}
	}
	if err != nil {
		return nil, err
	}
	for _, guard := range transaction.Guards {
		request.Compare = append(request.Compare, modifiedAt(guard.Table.prefix+guard.Entry.Path, guard.Entry.Revision))
	}
	if transaction.Term != 0 {
		request.Compare = append(request.Compare, modifiedAt(leaderKey, int64(transaction.Term)))
		request.Failure = []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte(leaderKey)}}}}
	}
	response, err := s.transact(ctx, request)
	switch {
	case err != nil:
		return nil, err
	case !response.Succeeded:
		return nil, whyRefused(response, transaction.Term)
	case transaction.New == nil:
		return nil, nil
	}
	if entry := transaction.Table.At(path); entry != nil && entry.Revision == response.Header.Revision {
		return entry, nil
	}
	return transaction.Table.decode(path, value, response.Header.Revision), nil
}

// transact outlasts its caller's context. If it gave up early, the write might
// land later, behind the back of someone who trusts the view.
func (s *Store) transact(ctx context.Context, request *pb.TxnRequest) (*pb.TxnResponse, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx = context.Background()
	response, err := s.backend.Txn(ctx, request)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("write to etcd: %w", err), s.WaitFor(ctx, s.backend.Revision()))
	}
	return response, s.WaitFor(ctx, response.Header.Revision)
}

func whyRefused(response *pb.TxnResponse, term Term) error {
	if term != 0 {
		if leader := response.Responses[0].GetResponseRange().Kvs; len(leader) == 0 || leader[0].ModRevision != int64(term) {
			return ErrDeposed
		}
	}
	return ErrStale
}

func (w Write) addTo(request *pb.TxnRequest) (path string, value []byte, err error) {
	var revision int64
	if w.Old != nil {
		path, revision = w.Old.Path, w.Old.Revision
	} else {
		path = Path(w.New.GetNamespace(), w.New.GetName())
	}
	key := w.Table.prefix + path
	request.Compare = append(request.Compare, modifiedAt(key, revision))
	if w.New == nil {
		request.Success = append(request.Success, remove(key))
	} else {
		if value, err = w.Table.encode(w.New); err != nil {
			return "", nil, err
		}
		if len(value) > etcd.MaxValueSize {
			return "", nil, ErrTooLarge
		}
		value = w.Table.seal(path, value)
		request.Success = append(request.Success, put(key, value))
	}
	held, wanted := w.Table.claims(w.Old.object()), w.Table.claims(w.New)
	for _, claim := range without(wanted, held) {
		request.Compare = append(request.Compare, modifiedAt(claimRoot+claim, 0))
		request.Success = append(request.Success, put(claimRoot+claim, []byte(key)))
	}
	for _, claim := range without(held, wanted) {
		request.Success = append(request.Success, remove(claimRoot+claim))
	}
	return path, value, nil
}

// without returns each of claims that is not among others, once.
func without(claims, others []string) []string {
	sorted := slices.Compact(slices.Sorted(slices.Values(claims)))
	return slices.DeleteFunc(sorted, func(claim string) bool { return slices.Contains(others, claim) })
}

// modifiedAt holds for an absent key when revision is zero.
func modifiedAt(key string, revision int64) *pb.Compare {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_MOD, Result: pb.Compare_EQUAL, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}
}

func put(key string, value []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: value}}}
}

func remove(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key)}}}
}
