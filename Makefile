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

.PHONY: build test race cross lint fuzz bench

build:
	go build -o bin/stint ./cmd/stint

# The command's tests mostly wait for processes, so more of them run at once than there are cores.
test:
	go test -parallel 8 ./...

# Needs a C compiler.
race:
	CGO_ENABLED=1 go test -race ./internal/agent ./internal/checkpoint ./internal/local/... ./shared/client

cross:
	for os in linux darwin; do for arch in amd64 arm64; do \
		GOOS=$$os GOARCH=$$arch go build -o bin/$$os-$$arch/stint ./cmd/stint || exit; \
	done; done

lint:
	go vet ./...
	golangci-lint run

fuzz:
	go test ./shared/task -run '^$$' -fuzz FuzzParse -fuzztime $(FUZZTIME)
	go test ./internal/checkpoint -run '^$$' -fuzz FuzzManifest -fuzztime $(FUZZTIME)
	go test ./internal/api -run '^$$' -fuzz FuzzRequests -fuzztime $(FUZZTIME)

bench:
	go test -p 1 -run '^$$' -bench . -benchtime 1x ./cmd/stint
