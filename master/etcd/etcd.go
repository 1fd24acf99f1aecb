// Package etcd embeds the cluster's store. It opens no port: the master calls
// it in process.
package etcd

import (
	"context"
	"errors"
	"expvar"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"skiff/internal/datadir"
)

const (
	// MaxValueSize is the largest object that can be stored, as upstream.
	MaxValueSize = 3 << 19
	// Retention is how long past revisions can be read.
	Retention = 5 * time.Minute

	fileLimit    = 8 << 30
	startTimeout = 5 * time.Minute
	// unfinishedMark exists while the store is being created, before it holds anything.
	unfinishedMark = "unfinished"
)

// Member is a running etcd server, the only one of its cluster.
type Member struct {
	embedded *embed.Etcd
}

// Exists reports whether dir holds a store that may have accepted writes.
func Exists(dir string) (bool, error) {
	_, err := os.Stat(filepath.Join(dir, unfinishedMark))
	if !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	_, err = os.Stat(filepath.Join(dir, "member"))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// starting lets one member of a process start at a time, since etcd publishes
// raft's status only for the one that started last.
var starting sync.Mutex

// Start opens or creates the store in dir, and returns once it takes writes.
func Start(ctx context.Context, dir string) (*Member, error) { return start(ctx, dir, fileLimit) }

func start(ctx context.Context, dir string, quota int64) (*Member, error) {
	exists, err := Exists(dir)
	if err == nil && !exists {
		err = beginCreation(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("prepare etcd's folder: %w", err)
	}
	starting.Lock()
	defer starting.Unlock()
	embedded, err := embed.StartEtcd(configure(dir, quota))
	if err != nil {
		return nil, fmt.Errorf("start etcd in %s: %w", dir, err)
	}
	member := &Member{embedded}
	if err = member.elect(ctx); err == nil && !exists {
		err = errors.Join(os.Remove(filepath.Join(dir, unfinishedMark)), datadir.SyncDir(dir))
	}
	if err == nil {
		err = member.reclaim(ctx)
	}
	if err != nil {
		member.Close()
		return nil, fmt.Errorf("start etcd in %s: %w", dir, err)
	}
	return member, nil
}

// beginCreation clears what an interrupted creation left: etcd cannot resume
// from a log that does not yet name its member.
func beginCreation(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := os.RemoveAll(filepath.Join(dir, "member")); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, unfinishedMark), nil, 0o600); err != nil {
		return err
	}
	return datadir.SyncDir(dir)
}

func configure(dir string, quota int64) *embed.Config {
	config := embed.NewConfig()
	config.Name, config.Dir = "skiff", dir
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	config.ListenPeerUrls, config.ListenClientUrls, config.AdvertiseClientUrls = nil, nil, nil
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(logCore{}))
	// A lone member has nobody to send heartbeats to, and elect spares it the wait.
	config.TickMs, config.ElectionMs = 1000, 5000
	// The log makes a write durable. The database file only shortens recovery.
	config.BackendBatchInterval = time.Second
	config.AutoCompactionMode, config.AutoCompactionRetention = embed.CompactorModePeriodic, Retention.String()
	config.QuotaBackendBytes = quota
	config.MaxRequestBytes = 2 * MaxValueSize
	config.SnapshotCatchUpEntries = 100 // kept in memory, for followers
	config.MaxWalFiles = 2
	return config
}

// elect starts an election now, not after a timeout. Raft ignores the request
// until it has applied its own membership, so it is repeated.
func (m *Member) elect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	server := m.embedded.Server
	self := uint64(server.MemberID())
	retry := time.NewTicker(time.Millisecond)
	defer retry.Stop()
	for {
		if server.Lead() != self && replayed() {
			if err := server.Process(ctx, &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &self, To: &self}); err != nil {
				return err
			}
		}
		select {
		case <-server.ReadyNotify():
			return nil
		case <-server.StopNotify():
			return errors.New("it stopped before it was ready")
		case <-ctx.Done():
			return ctx.Err()
		case <-retry.C:
		}
	}
}

// replayed reports whether raft knows that its whole log has been applied. Before
// that an election reads entries that etcd may have dropped from memory, and panics.
func replayed() bool {
	status, _ := expvar.Get("raft.status").(expvar.Func)().(raft.Status)
	return status.Applied >= status.GetCommit()
}

// reclaim shrinks a file that has reached its limit. etcd would refuse every write
// from then on, and it has no port on which an operator could lift the alarm.
func (m *Member) reclaim(ctx context.Context) error {
	server := m.embedded.Server
	// The alarm is raised after the write that fills the file, so a crash can come between.
	if len(server.Alarms()) == 0 && server.Backend().Size()+int64(server.Cfg.MaxRequestBytes) < server.Cfg.QuotaBackendBytes { // a constant
		return nil
	}
	slog.Warn("etcd's file is full; dropping its history", "bytes", server.Backend().Size())
	_, err := server.Compact(ctx, &etcdserverpb.CompactionRequest{Revision: m.Revision(), Physical: true})
	if err == nil || errors.Is(err, mvcc.ErrCompacted) {
		err = server.Defragment()
	}
	if err == nil {
		_, err = server.Alarm(ctx, &etcdserverpb.AlarmRequest{
			Action: etcdserverpb.AlarmRequest_DEACTIVATE, Alarm: etcdserverpb.AlarmType_NOSPACE, MemberID: uint64(server.MemberID()),
		})
	}
	if err != nil {
		return fmt.Errorf("shrink its full file: %w", err)
	}
	return nil
}

// Txn returns once the transaction is durable and applied.
func (m *Member) Txn(ctx context.Context, request *etcdserverpb.TxnRequest) (*etcdserverpb.TxnResponse, error) {
	return m.embedded.Server.Txn(ctx, request)
}

// Range reads the keys from start up to end.
func (m *Member) Range(ctx context.Context, start, end string, options mvcc.RangeOptions) (*mvcc.RangeResult, error) {
	return m.embedded.Server.KV().Range(ctx, []byte(start), []byte(end), options)
}

// Revision is the newest revision applied.
func (m *Member) Revision() int64 { return m.embedded.Server.KV().Rev() }

// Watch reports every change to every key after the given revision.
func (m *Member) Watch(ctx context.Context, after int64) (mvcc.WatchStream, error) {
	stream := m.embedded.Server.Watchable().NewWatchStream()
	if _, err := stream.Watch(ctx, 0, []byte{0}, []byte{}, after+1); err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}

// Healthy returns why etcd refuses writes, if it does.
func (m *Member) Healthy() error {
	for _, alarm := range m.embedded.Server.Alarms() {
		return fmt.Errorf("etcd has raised the alarm %s; a restart of the master frees what its history takes", alarm.Alarm)
	}
	return nil
}

// Stopped is closed when the server has ended, for whatever reason.
func (m *Member) Stopped() <-chan struct{} { return m.embedded.Server.StopNotify() }

// Close stops the server.
func (m *Member) Close() { m.embedded.Close() }
