package dynamo

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"golang.org/x/sync/errgroup"

	"github.com/stint-run/stint/internal/port"
)

// gather queries every shard of an index for its first limit items, and returns the first limit of the merged items.
func (s *Store) gather(
	ctx context.Context, limit int, ask func(shard int) dynamodb.QueryInput, order func(a, b item) int,
) ([]item, error) {
	var found [shards][]item
	group, ctx := errgroup.WithContext(ctx)
	for shard := range shards {
		group.Go(func() (err error) {
			found[shard], err = s.query(ctx, ask(shard), limit)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	all := slices.SortedFunc(slices.Values(slices.Concat(found[:]...)), order)
	return all[:min(len(all), limit)], nil
}

// Due implements port.Store.
func (s *Store) Due(ctx context.Context, until time.Time, after port.DueKey, limit int) ([]port.DueKey, error) {
	// The bounds of BETWEEN are inclusive, so each bound is placed just past the entry that it stands for.
	first := after.Order() + "\x01"
	last := port.DueKey{Due: until, Key: port.Key{Kind: "~"}}.Order()
	if first > last {
		return nil, nil
	}
	items, err := s.gather(ctx, limit, func(shard int) dynamodb.QueryInput {
		return dynamodb.QueryInput{
			IndexName:                 new("due"),
			KeyConditionExpression:    new("due_shard = :shard AND due_order BETWEEN :first AND :last"),
			ExpressionAttributeValues: item{":shard": partition(shard), ":first": text(first), ":last": text(last)},
		}
	}, func(a, b item) int { return cmp.Compare(a.text("due_order"), b.text("due_order")) })
	var keys []port.DueKey
	for _, found := range items {
		keys = append(keys, port.DueKey{Key: found.key(), Due: port.DueOf(found.text("due_order"))})
	}
	return keys, err
}

// List implements port.Store.
// It keeps reading past stale index entries, since the caller would take a short page for the last one.
func (s *Store) List(ctx context.Context, l port.Listing) ([]port.Record, error) {
	var records []port.Record
	for len(records) < l.Limit {
		wanted := l.Limit - len(records)
		entries, err := s.gather(ctx, wanted, func(shard int) dynamodb.QueryInput { return listQuery(l, shard) },
			func(a, b item) int { return cmp.Compare(b.text("list_order"), a.text("list_order")) })
		if err != nil {
			return nil, err
		}
		current, err := s.getAll(ctx, entries)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			l.Before = entry.text("list_order")
			if r := current[entry.key()]; r.Order == l.Before && (l.Group == "" || r.Group == l.Group) {
				records = append(records, r)
			}
		}
		if len(entries) < wanted {
			break
		}
	}
	return records, nil
}

func listQuery(l port.Listing, shard int) dynamodb.QueryInput {
	index, values := "list", item{":shard": partition(shard, l.Kind)}
	if l.Group != "" {
		index, values[":shard"] = "group", partition(shard, l.Kind, l.Group)
	}
	condition := index + "_shard = :shard"
	if l.Before != "" {
		condition += " AND list_order < :before"
		values[":before"] = text(l.Before)
	}
	return dynamodb.QueryInput{
		IndexName: &index, KeyConditionExpression: &condition, ExpressionAttributeValues: values,
		ScanIndexForward: new(false),
	}
}

func (s *Store) getAll(ctx context.Context, entries []item) (map[port.Key]port.Record, error) {
	const maxBatch = 100
	records := map[port.Key]port.Record{}
	var keys []map[string]types.AttributeValue
	for _, entry := range entries {
		// A stale index may name a key twice, and DynamoDB refuses that in a batch.
		if _, asked := records[entry.key()]; !asked {
			records[entry.key()] = port.Record{}
			keys = append(keys, recordKey(entry.key()))
		}
	}
	for left := range slices.Chunk(keys, maxBatch) {
		err := retry(ctx, func() (bool, error) {
			answer, err := s.client.BatchGetItem(ctx,
				&dynamodb.BatchGetItemInput{RequestItems: map[string]types.KeysAndAttributes{*s.table: {Keys: left}}})
			if err != nil {
				return false, err
			}
			for _, found := range answer.Responses[*s.table] {
				records[item(found).key()] = item(found).record()
			}
			left = answer.UnprocessedKeys[*s.table].Keys
			return unprocessed(len(left))
		})
		if err != nil {
			return nil, err
		}
	}
	return records, nil
}
