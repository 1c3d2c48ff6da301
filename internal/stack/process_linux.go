package stack

import "syscall"

// nobody is the ID of the unprivileged user and group.
const nobody = 65534

func signalOrphan(attr *syscall.SysProcAttr, sig syscall.Signal) { attr.Pdeathsig = sig }
