package replay

import (
	"fmt"
	"html"
	"strings"
	"time"

	"github.com/stint-run/stint/shared/task"
)

// Timeline is a result, laid over its market.
type Timeline struct {
	Zones  []Zone
	Job    Job
	Result Result
}

// Mark is what a row has at some time.
type Mark rune

// The marks of a text timeline.
const (
	NoCapacity Mark = ' '
	Capacity   Mark = '·'
	Booting    Mark = '░'
	Running    Mark = '█'
)

// Row is a zone's spot machines, or all that are on demand.
type Row struct {
	Name     string
	OnDemand bool
	zone     Zone
}

// Rows returns a row for each zone, followed by the on-demand row.
func (t Timeline) Rows() (rows []Row) {
	for _, z := range t.Zones {
		rows = append(rows, Row{Name: z.Name, zone: z})
	}
	return append(rows, Row{Name: "on-demand", OnDemand: true})
}

// Span is how much time is drawn.
func (t Timeline) Span() time.Duration { return max(t.Job.Deadline, seconds(t.Result.EndedAt)) }

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// stretch is a time in which a row has one mark. Later ones lie over earlier ones.
type stretch struct {
	from, to time.Duration
	mark     Mark
}

func (t Timeline) stretches(row Row) (all []stretch) {
	end := t.Job.Start + t.Span()
	for at := t.Job.Start; !row.OnDemand && at < min(end, row.zone.span()); at = row.zone.nextChange(at) {
		if row.zone.up(at) {
			all = append(all, stretch{at - t.Job.Start, min(row.zone.nextChange(at), end) - t.Job.Start, Capacity})
		}
	}
	for _, a := range t.Result.Attempts {
		if onDemand := a.Provisioning == task.OnDemand; onDemand == row.OnDemand && (onDemand || a.Zone == row.Name) {
			from, to := seconds(a.From), seconds(a.To)
			booted := min(from+t.Job.Boot, to)
			all = append(all, stretch{from, booted, Booting}, stretch{booted, to, Running})
		}
	}
	return all
}

// Marks draws a row in the given number of columns. Each column shows the mark at the middle of its time span.
func (t Timeline) Marks(row Row, columns int) []Mark {
	marks, width := make([]Mark, columns), t.Span()/time.Duration(columns)
	stretches := t.stretches(row)
	for i := range marks {
		marks[i] = NoCapacity
		for _, s := range stretches {
			if middle := width*time.Duration(i) + width/2; s.from <= middle && middle < s.to {
				marks[i] = s.mark
			}
		}
	}
	return marks
}

// SVG returns the timeline as a picture, under a caption.
func (t Timeline) SVG(caption string) string {
	const left, width, top, rowHeight = 130, 820, 44, 22
	rows := t.Rows()
	bottom := top + rowHeight*len(rows)
	x := func(at time.Duration) float64 { return left + width*at.Seconds()/t.Span().Seconds() }
	var svg strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	text := func(x float64, y int, anchor, words string) {
		add(`<text x="%.1f" y="%d" text-anchor="%s">%s</text>`, x, y, anchor, html.EscapeString(words))
	}
	add(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" `+
		`font-family="sans-serif" font-size="13" fill="#222">`, left+width+40, bottom+56)
	add(`<title>%s</title><rect width="100%%" height="100%%" fill="#fff"/>`, html.EscapeString(caption))
	text(12, 22, "start", caption)
	const capacity, booting, spot, onDemand = "#e4e7eb", "#f2c14e", "#1f77b4", "#c8402f"
	for i, row := range rows {
		y := top + rowHeight*i
		text(left-8, y+14, "end", row.Name)
		colours := map[Mark]string{
			Capacity: capacity, Booting: booting, Running: map[bool]string{false: spot, true: onDemand}[row.OnDemand],
		}
		for _, s := range t.stretches(row) {
			add(`<rect x="%.2f" y="%d" width="%.2f" height="%d" fill="%s"/>`,
				x(s.from), y, x(s.to)-x(s.from), rowHeight-4, colours[s.mark])
		}
	}
	add(`<path d="M%.1f %dV%d" stroke="#222" stroke-dasharray="4 3"/>`, x(t.Job.Deadline), top-6, bottom)
	text(x(t.Job.Deadline), top-9, "middle", "deadline")
	for quarter := range time.Duration(5) {
		at := t.Span() * quarter / 4
		text(x(at), bottom+16, "middle", task.Duration(at.Round(time.Second)).String())
	}
	for i, entry := range [][2]string{
		{capacity, "spot capacity"}, {booting, "booting"}, {spot, "running on spot"}, {onDemand, "running on demand"},
	} {
		add(`<rect x="%d" y="%d" width="12" height="12" fill="%s"/>`, left+160*i, bottom+32, entry[0])
		text(float64(left+160*i+18), bottom+43, "start", entry[1])
	}
	add("</svg>")
	return svg.String()
}
