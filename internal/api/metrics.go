package api

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/valyala/fasthttp"
)

type metrics struct {
	requests *prometheus.CounterVec
	// succeeded and seconds are found once for each route, since finding them costs more than using them.
	succeeded [len(routes)]prometheus.Counter
	seconds   [len(routes)]prometheus.Observer
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	m := &metrics{requests: factory.NewCounterVec(prometheus.CounterOpts{
		Name: "siding_api_requests_total",
		Help: "HTTP requests answered, by route and status code.",
	}, []string{"route", "code"})}
	seconds := factory.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "siding_api_request_duration_seconds",
		Help:    "Time from a request's arrival until its answer is ready to send.",
		Buckets: []float64{.00025, .0005, .001, .0025, .005, .01, .025, .1, .5, 2.5, 10},
	}, []string{"route"})
	for id, route := range &routes {
		m.succeeded[id] = m.requests.WithLabelValues(route.name, "200")
		m.seconds[id] = seconds.WithLabelValues(route.name)
	}
	return m
}

func (m *metrics) count(id routeID, status int) {
	if status == fasthttp.StatusOK {
		m.succeeded[id].Inc()
		return
	}
	m.requests.WithLabelValues(routes[id].name, strconv.Itoa(status)).Inc()
}

func (m *metrics) observe(id routeID, status int, took time.Duration) {
	m.count(id, status)
	m.seconds[id].Observe(took.Seconds())
}
