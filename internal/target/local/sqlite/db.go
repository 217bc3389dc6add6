// Package sqlite is the local target's store and queues, in one database that one
// process has open.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"sync"

	_ "modernc.org/sqlite" // the driver

	"github.com/stint-run/stint/internal/port"
)

const format = 1

const schema = `
CREATE TABLE records (
	kind TEXT NOT NULL, id TEXT NOT NULL, version INTEGER NOT NULL,
	due INTEGER, ord TEXT, grp TEXT NOT NULL, data BLOB,
	PRIMARY KEY (kind, id));
CREATE INDEX records_due ON records (due, kind, id) WHERE due IS NOT NULL;
CREATE INDEX records_order ON records (kind, ord) WHERE ord IS NOT NULL;
CREATE INDEX records_group ON records (kind, grp, ord) WHERE ord IS NOT NULL;
CREATE TABLE events (
	stream TEXT NOT NULL, seq INTEGER NOT NULL, data BLOB,
	PRIMARY KEY (stream, seq)) WITHOUT ROWID;
CREATE TABLE messages (
	row INTEGER PRIMARY KEY, queue TEXT NOT NULL, id TEXT NOT NULL,
	at INTEGER NOT NULL, dead INTEGER NOT NULL DEFAULT 0, body BLOB);
PRAGMA user_version = 1;`

const (
	// maxBatch bounds how long the first write of a batch waits for the last.
	maxBatch = 256
	// checkpointAfter is the number of writes between checkpoints. By then the write-ahead log is a few megabytes.
	checkpointAfter = 1000
)

var errClosed = errors.New("the database is closed")

// DB is an open database. Writes that arrive together share one durable commit.
type DB struct {
	readers, writer *statements
	recent          recent

	mu      sync.RWMutex
	closed  bool
	writes  chan write
	running sync.WaitGroup
}

// write is one change in a batch. If apply returns port.ErrConflict it must have changed nothing.
// Any other error rolls back the whole batch.
type write struct {
	apply func(*statements) error
	// records lists the records that apply writes.
	records []port.Write
	done    chan error
}

// Open opens or creates the database at path.
func Open(ctx context.Context, path string) (*DB, error) {
	writer, err := connect(path, 1)
	if err != nil {
		return nil, err
	}
	if err := migrate(ctx, writer.db); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), writer.db.Close())
	}
	readers, err := connect(path, 4)
	if err != nil {
		return nil, errors.Join(err, writer.db.Close())
	}
	db := &DB{readers: readers, writer: writer, writes: make(chan write, maxBatch)}
	logGrew := make(chan struct{}, 1)
	db.running.Go(func() { db.writeBatches(logGrew) })
	db.running.Go(func() { db.checkpointLog(logGrew) })
	return db, nil
}

func connect(path string, connections int) (*statements, error) {
	// As a URL, the path may hold ?, # and %. fullfsync is what makes macOS durable.
	source := url.URL{Scheme: "file", Path: path, RawQuery: url.Values{"_pragma": {
		"busy_timeout(10000)", "journal_mode(WAL)", "synchronous(FULL)", "fullfsync(ON)",
		"cache_size(-16384)", "wal_autocheckpoint(8192)",
	}}.Encode()}
	db, err := sql.Open("sqlite", source.String())
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return &statements{db: db}, nil
}

func migrate(ctx context.Context, db *sql.DB) error {
	var found int
	err := db.QueryRowContext(ctx, "PRAGMA user_version").Scan(&found)
	switch {
	case err == nil && found == 0:
		_, err = db.ExecContext(ctx, "BEGIN;"+schema+"COMMIT;")
	case err == nil && found > format:
		err = fmt.Errorf("it has format %d, from a newer version of Stint", found)
	}
	return err
}

// Close finishes the writes under way.
func (db *DB) Close() error {
	db.mu.Lock()
	db.closed = true
	close(db.writes)
	db.mu.Unlock()
	db.running.Wait()
	return errors.Join(db.readers.db.Close(), db.writer.db.Close())
}

// begin queues a write. Its result arrives on the channel once the write is durable.
func (db *DB) begin(apply func(*statements) error, records ...port.Write) <-chan error {
	done := make(chan error, 1)
	db.mu.RLock()
	defer db.mu.RUnlock()
	if db.closed {
		done <- errClosed
	} else {
		db.writes <- write{apply, records, done}
	}
	return done
}

func (db *DB) write(ctx context.Context, apply func(*statements) error, records ...port.Write) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return <-db.begin(apply, records...)
}

// checkpointLog copies the write-ahead log into the database, concurrently with the writer.
// Left to itself, SQLite does that within a commit, which then takes ten times as long.
func (db *DB) checkpointLog(logGrew <-chan struct{}) {
	for range logGrew {
		// If this fails, SQLite's automatic checkpoint steps in.
		_, _ = db.readers.exec("PRAGMA wal_checkpoint(PASSIVE)")
	}
}

func (db *DB) writeBatches(logGrew chan<- struct{}) {
	defer close(logGrew)
	written := 0
	for first := range db.writes {
		batch, results := []write{first}, []error(nil)
		_, err := db.writer.exec("BEGIN IMMEDIATE")
		for i := 0; i < len(batch) && err == nil; i++ {
			result := batch[i].apply(db.writer)
			results = append(results, result)
			if !errors.Is(result, port.ErrConflict) {
				err = result
			}
			if len(batch) < maxBatch && len(db.writes) > 0 {
				batch = append(batch, <-db.writes)
			}
		}
		if err == nil {
			_, err = db.writer.exec("COMMIT")
		}
		if err != nil {
			_, _ = db.writer.exec("ROLLBACK") // SQLite may have done so already
		}
		for i, w := range batch {
			result := err
			if err == nil {
				result = results[i]
			}
			if !errors.Is(result, port.ErrConflict) {
				db.recent.note(w.records, result == nil)
			}
			w.done <- result
		}
		written += len(batch)
		if written >= checkpointAfter && len(logGrew) == 0 {
			written = 0
			logGrew <- struct{}{}
		}
	}
}

// statements prepares each query once. Its calls take no context: they are short,
// and an interrupted one would cost its connection.
type statements struct {
	db       *sql.DB
	prepared sync.Map
}

func (s *statements) prepare(query string) (*sql.Stmt, error) {
	cached, _ := s.prepared.Load(query)
	if stmt, ok := cached.(*sql.Stmt); ok {
		return stmt, nil
	}
	stmt, err := s.db.Prepare(query)
	if err == nil {
		s.prepared.Store(query, stmt)
	}
	return stmt, err
}

func (s *statements) run(query string, args ...any) (sql.Result, error) {
	stmt, err := s.prepare(query)
	if err != nil {
		return nil, err
	}
	return stmt.Exec(args...)
}

// exec returns the number of rows that changed.
func (s *statements) exec(query string, args ...any) (int64, error) {
	result, err := s.run(query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func query[T any](s *statements, scan func(*sql.Rows, *T) error, query string, args ...any) ([]T, error) {
	stmt, err := s.prepare(query)
	if err != nil {
		return nil, err
	}
	rows, err := stmt.Query(args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		var item T
		if err := scan(rows, &item); err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, rows.Err()
}
