package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// row is one line of the table. Its target is how many times better Skiff means to be.
type row struct {
	work, unit string
	target     float64
}

var (
	coldUp       = row{"Cold up, one node", "ms", 8}
	idleMemory   = row{"Idle memory (PSS)", "MiB", 5}
	idleCPU      = row{"Idle CPU", "ms/min", 20}
	idleWrites   = row{"Idle disk writes", "KiB/min", 5}
	onePod       = row{"One pod, create to Ready", "ms", 10}
	hundredPods  = row{"Deployment of 100, create to Ready", "ms", 4}
	podOverhead  = row{"Overhead of each of 250 pods (PSS)", "KiB", 1}
	podKernel    = row{"Kernel memory for each, its program included", "KiB", 1}
	podCreates   = row{"Pod creates, 32 clients", "/s", 4}
	podGets      = row{"Pod gets", "/s", 4}
	labelPatches = row{"Label patches", "/s", 4}
	listPods     = row{"List 5,000 pods as JSON", "ms", 2}
	scheduling   = row{"5,000 pods on 500 nodes, create to bound", "/s", 10}
	constrained  = row{"The same with anti-affinity and spread", "/s", 3}
	loadedMemory = row{"Master memory after that", "MiB", 4}

	growth = []row{{"500 pods, create to bound", "/s", 1}, {"50,000 pods, create to bound", "/s", 1}, {"500 with anti-affinity and spread", "/s", 1}, {"50,000 with anti-affinity and spread", "/s", 1}}

	rows = append([]row{coldUp, idleMemory, idleCPU, idleWrites, onePod, hundredPods, podOverhead, podKernel, podCreates, podGets, labelPatches, listPods, scheduling, loadedMemory, constrained}, growth...)
)

type figures map[row]float64

// report takes Skiff's figures, and then the other cluster's if there is one.
func report(out io.Writer, results []figures) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.Join([]string{"Work", "Skiff", "Other", "Ratio", "Target", ""}[:2+4*(len(results)-1)], "\t"))
	for _, r := range rows {
		own, measured := results[0][r]
		if !measured {
			continue
		}
		fmt.Fprintf(table, "%s\t%.0f %s", r.work, own, r.unit)
		for _, others := range results[1:] {
			ratio, verdict := others[r]/own, "met"
			if r.unit == "/s" {
				ratio = 1 / ratio
			}
			if !(ratio >= r.target) {
				verdict = "missed"
			}
			times := fmt.Sprintf("%.1fx", ratio)
			if own == 0 {
				times = "-"
			}
			fmt.Fprintf(table, "\t%.0f %s\t%s\t%.0fx\t%s", others[r], r.unit, times, r.target, verdict)
		}
		fmt.Fprintln(table)
	}
	reportClaims(table, results[0])
	return table.Flush()
}
