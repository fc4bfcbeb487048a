// Charts. Shapes stretch to their box, and labels are ordinary text beside them.

/** Percentages side by side. @param {string} label @param {[number, string][]} parts Each with its tone. */
function bar(label, parts, size = 'thin') {
  let start = 0;
  const shapes = parts.map(([percent, tone]) => {
    const [x, width] = [start, percent > 0 ? Math.max(percent, 0.8) : 0];
    start += width;
    return element(`rect.${tone}`, { x, width, height: 1 });
  });
  return element(`svg.bar.${size}`, { viewBox: '0 0 100 1', preserveAspectRatio: 'none', role: 'img', 'aria-label': label }, shapes);
}

/** @param {string} tone @param {string} label */
const legend = (tone, label) =>
  box('span.small.muted', element('svg.swatch', { viewBox: '0 0 1 1' }, element(`rect.${tone}`, { width: 1, height: 1 })), label);

/**
 * A plot of 100 by 100 with its labels.
 * @param {string} size @param {string} label @param {string[]} scale From the top. @param {string[]} times @param {Child[]} shapes
 */
function chart(size, label, scale, times, shapes) {
  const rules = scale.map((_, index) => (index * 100) / (scale.length - 1)).map((y) => element('line.rule', { x2: 100, y1: y, y2: y }));
  const plot = element('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none', role: 'img', 'aria-label': label }, rules, shapes);
  const labels = (/** @type {string[]} */ texts) => texts.map((text) => box('span', text));
  return box(`div.chart.${size}`, box('div.scale', labels(scale)), plot, box('div.times', labels(times)));
}

/** @param {Step[]} steps @param {string} form */
function trafficChart(steps, form) {
  const most = Math.max(2, ...steps.map((step) => step.admitted + step.refused));
  const unit = 2 * 10 ** Math.max(0, Math.floor(Math.log10(most / 4)));
  const [top, width] = [Math.ceil(most / unit) * unit, 100 / steps.length];
  const columns = steps.map((step, index) => {
    const [admitted, refused] = [(step.admitted * 100) / top, (step.refused * 100) / top];
    const place = { x: (index + 0.12) * width, width: width * 0.76 };
    return box('g',
      box('title', `${timeText(step.time, form)}: ${count(step.admitted)} admitted, ${count(step.refused)} refused`),
      element('rect.admitted', { ...place, y: 100 - admitted, height: admitted }),
      element('rect.refused', { ...place, y: 100 - admitted - refused, height: refused }));
  });
  const times = [0, 1, 2, 3].map((third) => timeText(steps[Math.round((third * (steps.length - 1)) / 3)].time, form));
  return chart('high', 'Admitted and refused requests over time', [top, top / 2, 0].map(count), times, columns);
}

/** @param {BurnDown} burnDown */
function burnDownChart({ period_start, period_end, points, runs_out_at }) {
  const [start, end] = [Date.parse(period_start), Date.parse(period_end)];
  const x = (/** @type {string} */ time) => ((Date.parse(time) - start) * 100) / (end - start);
  const last = points[points.length - 1];
  const course = `M0 0H${x(points[0].time)}${points.map((point) => `L${x(point.time)} ${100 - point.percent_left}`).join('')}`;
  const shapes = [
    element('path.area', { d: `${course}V100H0Z` }),
    element('path.course', { d: course }),
    runs_out_at && element('path.projection', { d: `M${x(last.time)} ${100 - last.percent_left}L${x(runs_out_at)} 100` }),
  ];
  const times = [period_start, period_end].map((time) => timeText(time, end - start > 2 * 864e5 ? 'day' : 'full'));
  return chart('low', `${Math.floor(last.percent_left)}% of the budget is left`, ['100%', '0'], times, shapes);
}

/** Rows with a bar each, longest first. @param {{ name: Child, text: Child[], parts: [number, string][] }[]} rows @param {Child} otherwise */
function ranking(rows, otherwise) {
  if (!rows.length) return otherwise;
  const most = Math.max(1, ...rows.map((row) => row.parts.reduce((sum, [value]) => sum + value, 0)));
  return box('ol.ranking', rows.map(({ name, text, parts }) =>
    box('li', box('div.row.spread', name, box('span.muted', text)), bar('Share', parts.map(([value, tone]) => [(value * 100) / most, tone])))));
}
