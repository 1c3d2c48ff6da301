package stacktest

import (
	"flag"
	"runtime"
	"strconv"
)

// RunSideBySide lets twice as many parallel tests run at once as there are processors, unless -parallel says
// otherwise. It is for the TestMain of a package whose tests spend half of their time waiting.
func RunSideBySide() {
	_ = flag.Set("test.parallel", strconv.Itoa(2*runtime.GOMAXPROCS(0))) // The flag is an integer.
}
