package writes

// closeWatcher has nothing to watch on macOS, where no file is ever seen open.
type closeWatcher struct{}

func newCloseWatcher() *closeWatcher { return &closeWatcher{} }

func (*closeWatcher) add(string) int { return -1 }

func (*closeWatcher) remove(int) {}

func (*closeWatcher) closed(int) bool { return false }

func (*closeWatcher) next() <-chan struct{} { return nil }

func (*closeWatcher) close() {}
