package proc

// macOS shows a process's descriptors and mappings only through libproc, which needs cgo.

func descriptors(int) []descriptor { return nil }

func openFlags(int, int) int { return 0 }

func inodeOf(int, int) uint64 { return 0 }

func addMapped(map[uint64]bool, int) {}
