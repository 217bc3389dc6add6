package checkpoint

import "syscall"

func changeTime(stat *syscall.Stat_t) int64 { return stat.Ctimespec.Nano() }

func deviceOf(stat *syscall.Stat_t) uint64 { return uint64(stat.Dev) }
