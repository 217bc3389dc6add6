package bench

import (
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/stint-run/stint/internal/target/aws/s3test"
	. "github.com/stint-run/stint/internal/testing/testkit"
)

// These are rclone's flags for each shape of data, and those that turn off its hashes and extra requests.
var (
	fewFiles = []string{
		"--transfers=4", "--s3-upload-concurrency=4", "--s3-chunk-size=16M", "--multi-thread-streams=2",
	}
	manyFiles = []string{"--transfers=32", "--checkers=32", "--fast-list", "--s3-no-head-object"}
	noChecks  = []string{
		"--ignore-checksum", "--s3-disable-checksum", "--s3-no-head", "--use-server-modtime", "--update",
	}
)

// moved is how long a peer's command took, and how much it sent.
type moved struct {
	took  time.Duration
	bytes float64
}

// runPeer takes the bytes from the last match of a pattern in what the command prints.
func (r *race) runPeer(cmd *exec.Cmd, bytesPattern string) (m moved) {
	var out []byte
	var err error
	quiet()
	m.took = timed(func() { out, err = cmd.CombinedOutput() })
	if err != nil {
		r.b.Fatalf("%s: %v\n%s", cmd.Args, err, out)
	}
	if reports := regexp.MustCompile(bytesPattern).FindAllSubmatch(out, -1); len(reports) > 0 {
		m.bytes = Must(strconv.ParseFloat(string(reports[len(reports)-1][1]), 64))
	}
	return m
}

func (r *race) rclone(from, to string, flags []string) moved {
	cmd := exec.Command("rclone", append([]string{
		"sync", from, to, "--config=/dev/null", "--use-json-log", "--stats-log-level=NOTICE", "--s3-no-check-bucket",
	}, flags...)...)
	cmd.Env = []string{
		"RCLONE_CONFIG_S3_TYPE=s3", "RCLONE_CONFIG_S3_PROVIDER=SeaweedFS", "RCLONE_CONFIG_S3_ENDPOINT=" + r.server.URL,
		"RCLONE_CONFIG_S3_ACCESS_KEY_ID=" + s3test.Key, "RCLONE_CONFIG_S3_SECRET_ACCESS_KEY=" + s3test.Key,
		"AWS_EC2_METADATA_DISABLED=true",
	}
	return r.runPeer(cmd, `"bytes":(\d+),"checks"`)
}

// restic is a repository, with a local cache.
type restic struct {
	*race
	env []string
}

func (r *race) newRestic() restic {
	repository := restic{r, []string{
		"RESTIC_REPOSITORY=s3:" + r.server.URL + "/" + r.server.NewBucket(r.b), "RESTIC_PASSWORD=bench",
		"RESTIC_CACHE_DIR=" + r.b.TempDir(),
		"AWS_ACCESS_KEY_ID=" + s3test.Key, "AWS_SECRET_ACCESS_KEY=" + s3test.Key, "AWS_DEFAULT_REGION=us-east-1",
		"AWS_EC2_METADATA_DISABLED=true",
	}}
	repository.run("", "init")
	return repository
}

func (r restic) run(dir string, args ...string) moved {
	cmd := exec.Command("restic", append(args, "--quiet", "--json", "--no-lock")...)
	cmd.Dir, cmd.Env = dir, r.env
	return r.runPeer(cmd, `"data_added_packed":(\d+)`)
}

// The data does not compress, so restic is spared the attempt.
func (r restic) backup(dir string) moved { return r.run(dir, "backup", ".", "--compression=off") }

func (r restic) restore(dir string) time.Duration {
	return r.run("", "restore", "latest", "--target", dir).took
}
