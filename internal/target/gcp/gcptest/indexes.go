package gcptest

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"
	"google.golang.org/protobuf/proto"

	. "github.com/stint-run/stint/internal/testing/testkit"
)

// Index is an entry of infra/gcp/indexes.json, from which the module makes a composite index.
type Index struct{ Collection, Equal, By, Order string }

// Indexes returns the indexes that the Terraform module declares. Tests run two folders below the root.
var Indexes = sync.OnceValue(func() (declared map[string]Index) {
	Must(0, json.Unmarshal(Must(os.ReadFile("../../infra/gcp/indexes.json")), &declared))
	return declared
})

// Message reads the request of a call over gRPC.
func Message[M any, P interface {
	*M
	proto.Message
}](call Call) P {
	message := P(new(M))
	Must(0, proto.Unmarshal(call.Body[5:], message))
	return message
}

// IndexFor returns the one composite index that would serve a query. No field is indexed by itself.
func IndexFor(query *pb.StructuredQuery) (needed Index) {
	needed.Collection = query.From[0].CollectionId
	var equal, ranged []string
	for _, order := range query.OrderBy {
		needed.By, needed.Order = needed.By+order.Field.FieldPath, needed.Order+order.Direction.String()
	}
	for _, filter := range append(query.Where.GetCompositeFilter().GetFilters(), query.Where) {
		if f := filter.GetFieldFilter(); f.GetOp() == pb.StructuredQuery_FieldFilter_EQUAL ||
			f.GetOp() == pb.StructuredQuery_FieldFilter_IN {
			equal = append(equal, f.Field.FieldPath)
		} else if f != nil && f.Field.FieldPath != needed.By {
			ranged = append(ranged, f.Field.FieldPath)
		}
	}
	needed.Equal = strings.Join(slices.Concat(equal, ranged), " and ")
	return needed
}

// checkQuery fails the test if a query needs an index that is not declared. The emulator does not check that.
func (p *Project) checkQuery(call Call) {
	if !strings.HasSuffix(call.Method, "/RunQuery") {
		return
	}
	needed := IndexFor(Message[pb.RunQueryRequest](call).GetStructuredQuery())
	if !slices.Contains(slices.Collect(maps.Values(Indexes())), needed) {
		p.t.Errorf("a query needs the index %+v, which the module does not declare", needed)
	}
}
