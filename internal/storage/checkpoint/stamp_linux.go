package checkpoint

import "syscall"

func changeTime(stat *syscall.Stat_t) int64 { return stat.Ctim.Nano() }

func deviceOf(stat *syscall.Stat_t) uint64 { return stat.Dev }
