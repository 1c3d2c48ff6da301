package monitor

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/monitor/figure"
)

// ProcessMetrics returns a registry with this process's memory, descriptors and goroutines, to which its
// roles add their own metrics.
func ProcessMetrics() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// Metrics returns the latest figures of the whole product, as gauges.
func (m *Monitor) Metrics() prometheus.Gatherer {
	descriptions := map[*figure.Kind]*prometheus.Desc{}
	for _, k := range figure.All {
		descriptions[k] = prometheus.NewDesc(figure.MetricPrefix+k.Name, k.Title+".", k.Labels, nil)
	}
	firing := prometheus.NewDesc(figure.MetricPrefix+"alerts", "Alerts that are firing.", []string{"level"}, nil)
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		for _, f := range m.Snapshot().Figures {
			if metric, err := prometheus.NewConstMetric(descriptions[f.Kind], prometheus.GaugeValue, f.Value, f.Labels...); err == nil {
				out <- metric // The one error is a label that is not UTF-8.
			}
		}
		counts := map[alert.Level]float64{}
		for _, a := range m.options.Alerts.Status().Firing {
			counts[a.Level]++
		}
		for _, level := range alert.Levels() {
			out <- prometheus.MustNewConstMetric(firing, prometheus.GaugeValue, counts[level], string(level))
		}
	}))
	return registry
}
