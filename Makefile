export CGO_ENABLED := 0

# Nothing here may reach a cloud or a metadata address.
export AWS_EC2_METADATA_DISABLED := true
export AWS_ACCESS_KEY_ID := test
export AWS_SECRET_ACCESS_KEY := test
export AWS_ENDPOINT_URL := http://127.0.0.1:9
export GCE_METADATA_HOST := 127.0.0.1:9
export CHECKPOINT_DISABLE := 1
export CDK_DISABLE_CLI_TELEMETRY := true

FUZZTIME ?= 30s
BENCH ?= .
TASKS ?= 40000
SEED ?= 0

.PHONY: build test test-s3 race sim planted chaos cross lint fuzz bench

build:
	go build -o bin/stint ./cmd/stint

# The command's tests mostly wait for processes, so more of them run at once than there are cores.
test:
	go test -parallel 8 ./...

test-s3:
	PATH="$$(.ci/tools s3):$$PATH" go test -count 1 -tags s3 ./internal/aws/s3bucket

# Seeds from 1 on until TASKS have run, or with SEED that one alone, with its trace.
sim:
	go test ./internal/sim -v -timeout 0 -run TestPromises -tasks $(TASKS) -seed $(SEED)

planted:
	go test ./internal/sim -v -count 1 -tags planted -run TestPlantedBugsAreCaught

# Linux only: it mounts a small disk in a user namespace.
chaos:
	go test ./cmd/stint -v -count 1 -tags chaos -run TestChaos -exec 'unshare --map-root-user --mount'

# Needs a C compiler.
race:
	CGO_ENABLED=1 go test -race ./internal/agent ./internal/checkpoint ./internal/local/... ./shared/client

cross:
	for os in linux darwin; do for arch in amd64 arm64; do \
		GOOS=$$os GOARCH=$$arch go build -o bin/$$os-$$arch/stint ./cmd/stint || exit; \
	done; done

lint:
	go vet -tags chaos,planted,s3 ./...
	golangci-lint run

fuzz:
	go test ./shared/task -run '^$$' -fuzz FuzzParse -fuzztime $(FUZZTIME) -fuzzminimizetime 1s
	go test ./internal/checkpoint -run '^$$' -fuzz FuzzManifest -fuzztime $(FUZZTIME) -fuzzminimizetime 1s
	go test ./internal/api -run '^$$' -fuzz FuzzRequests -fuzztime $(FUZZTIME) -fuzzminimizetime 1s

bench:
	PATH="$$(.ci/tools s3):$$PATH" go test -p 1 -timeout 0 -run '^$$' -bench '$(BENCH)' -benchtime 1x \
		./cmd/stint ./orchestrator ./internal/bench
