package agent

import (
	"context"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/stint-run/stint/internal/protocol/agentapi"
	"github.com/stint-run/stint/internal/testing/fake"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

func TestMasking(t *testing.T) {
	for _, test := range []struct {
		secrets    []string
		text, want string
	}{
		{[]string{"hunter2", ""}, "a hunter2 b hunter", "a *** b hunter"},
		{[]string{"abcd", "cdef"}, "xabcdefx", "x***x"},
		{[]string{"token\n"}, "[token]", "[***]"},
		{[]string{"{\nfirst line\nsecond line\n}"}, "{ first line second line }", "{ *** *** }"},
	} {
		Equal(t, string(newMasker(test.secrets).write([]byte(test.text), true)), test.want)
	}
}

func TestMaskingDoesNotDependOnHowOutputIsCut(t *testing.T) {
	Property(t, func(t *rapid.T) {
		secrets := rapid.SliceOfN(rapid.StringMatching(`[ab]{1,5}`), 1, 3).Draw(t, "secrets")
		writes := rapid.SliceOf(rapid.StringMatching(`[abx]{0,4}`)).Draw(t, "writes")
		m, got := newMasker(secrets), ""
		for _, w := range writes {
			got += string(m.write([]byte(w), false))
		}
		got += string(m.write(nil, true))
		Equal(t, got, string(newMasker(secrets).write([]byte(strings.Join(writes, "")), true)))
		for _, secret := range secrets {
			Equal(t, strings.Contains(got, secret), false)
		}
	})
}

// slowBucket takes nothing until it is opened.
type slowBucket struct {
	*fake.Bucket
	opened  chan struct{}
	refusal error
}

func (b slowBucket) Put(ctx context.Context, key string, data []byte) error {
	<-b.opened
	if b.refusal != nil {
		return b.refusal
	}
	return b.Bucket.Put(ctx, key, data)
}

func TestLogsWaitOnDiskWhileTheBucketIsOutOfReach(t *testing.T) {
	bucket, dir := slowBucket{Bucket: fake.NewBucket(), opened: make(chan struct{})}, t.TempDir()
	logs := newLogShipper(bucket, "l/1/", dir, nil)
	go logs.run(t.Context())
	var want strings.Builder
	for i := 0; want.Len() < 20*agentapi.MaxLogSegment; i++ {
		line := strings.Repeat(strconv.Itoa(i), 1000) + "\n"
		want.WriteString(line)
		logs.write([]byte(line))
	}
	logs.close()
	Equal(t, len(logs.waiting), segmentsInMemory)
	close(bucket.opened)
	OK(t, logs.flush(t.Context()))
	var got strings.Builder
	for i := range bucket.Keys() {
		segment, _ := bucket.Object("l/1/" + strconv.Itoa(i))
		got.Write(segment)
	}
	Equal(t, got.String() == want.String(), true)
	Equal(t, len(Must(os.ReadDir(dir))), 0)
}

func TestAScriptDoesNotHangWhenItsLogsHaveNowhereToGo(t *testing.T) {
	bucket := slowBucket{opened: make(chan struct{}), refusal: syscall.ENOSPC}
	close(bucket.opened)
	logs := newLogShipper(bucket, "l/1/", "/no/such/folder", nil)
	go logs.run(t.Context())
	logs.write(make([]byte, 30*agentapi.MaxLogSegment))
	logs.close()
	Is(t, logs.flush(t.Context()), syscall.ENOSPC)
}
