package gcp

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/protocol/userapi"
	"github.com/stint-run/stint/internal/protocol/wire"
	userapi "github.com/stint-run/stint/internal/server/api"
	agentapi "github.com/stint-run/stint/internal/server/gateway"
	"github.com/stint-run/stint/internal/target/gcp/gce"
	"github.com/stint-run/stint/internal/target/gcp/queue"
	"github.com/stint-run/stint/orchestrator"
)

const (
	timerPath = "/timer"
	// Callers give up on a request after 30 s, and the next sweep comes after 300.
	requestLimit, messageLimit, sweepLimit = 28 * time.Second, 2 * time.Minute, 280 * time.Second
	probeLimit                             = 10 * time.Second
)

func (f *function) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	limit := requestLimit
	if f.Function == worker {
		limit = sweepLimit
	}
	ctx, cancel := context.WithTimeout(r.Context(), limit)
	defer cancel()
	routes, err := f.open(ctx)
	if err != nil {
		// The cause is for the log alone: anyone may call the gateway.
		f.ports.Log.Error("the function can't open", "error", err)
		wire.Fail(w, wire.Errorf(wire.CodeUnavailable, "the %s function can't read the deployment's key; its log says why", f.Function))
		return
	}
	routes.ServeHTTP(w, r.WithContext(ctx))
}

// open makes the engine at the first request that can read the key.
func (f *function) open(ctx context.Context) (_ http.Handler, err error) {
	f.opening.Lock()
	defer f.opening.Unlock()
	if f.routes != nil {
		return f.routes, nil
	}
	if f.Function != reader { // which makes no task and no token
		if f.ports.Key, err = f.readKey(ctx); err != nil {
			return nil, err
		}
	}
	f.ports.ProbeGateway = agentapi.Probe(&http.Client{Timeout: probeLimit}, f.ports.GatewayURL, f.ports.Key)
	switch engine := orchestrator.New(f.ports); f.Function {
	case gateway:
		f.routes = agentapi.WithPrograms(engine.Agents(), f.ports.Key, f.programs)
	case api:
		f.routes = userapi.Handler(engine.Users())
	case worker:
		f.routes = f.workerRoutes(engine)
	default:
		f.routes = userapi.ReadOnlyHandler(engine.Users())
	}
	return f.routes, nil
}

func (f *function) workerRoutes(engine *orchestrator.Engine) http.Handler {
	// The audit log's sink shares the signals' topic.
	signal := func(ctx context.Context, message port.Message) error {
		if notice, ok := gce.Notice(message.Body); ok {
			return engine.Notice(ctx, notice)
		}
		return engine.Signal(ctx, message)
	}
	mux := http.NewServeMux()
	mux.Handle("POST /intake", f.receive(f.intake, queue.Pushed, engine.Intake))
	mux.Handle("POST /signals", f.receive(f.signals, queue.Pushed, signal))
	mux.Handle("POST "+timerPath, f.receive(f.signals, queue.Dispatched, signal))
	mux.HandleFunc("POST /sweep", func(w http.ResponseWriter, r *http.Request) {
		report, err := engine.Users().Sweep(r.Context(), false)
		if err != nil {
			f.ports.Log.Error("the sweep failed", "report", report, "error", err)
		} else if report != (userapi.SweepReport{}) {
			f.ports.Log.Info("swept", "report", report)
		}
		wire.Reply(w, report, err)
	})
	return mux
}

// receive acknowledges a message with a 204. Any other status brings it again.
func (f *function) receive(q queue.Queue, read func(http.Header, []byte) (queue.Delivery, error), handle port.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), messageLimit)
		defer cancel()
		var delivery queue.Delivery
		body, err := io.ReadAll(r.Body) // Pub/Sub's own limit is 10 MB, and a message past Stint's becomes a rejected task
		if err == nil {
			delivery, err = read(r.Header, body)
		}
		if err != nil {
			wire.Fail(w, wire.Errorf(wire.CodeInvalid, "%v", err))
			return
		}
		err = q.Receive(ctx, delivery, func(ctx context.Context, message port.Message) error {
			err := handle(ctx, message)
			if err != nil {
				f.ports.Log.Warn("a message failed", "id", message.ID, "try", delivery.Try, "error", err)
			}
			return err
		})
		if err != nil {
			wire.Fail(w, err)
			return
		}
		w.WriteHeader(http.StatusNoContent)
	}
}
