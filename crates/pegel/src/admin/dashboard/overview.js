// The first page: traffic, who is refused, and what is about to run out.

/** @type {Record<string, string>} */
const RANGES = { '5m': '5 minutes', '1h': 'Hour', '24h': '24 hours' };
const STORES = { memory: 'Memory: nothing survives a restart', sqlite: 'SQLite', redis: 'Redis' };

/** @type {View} */
async function overviewPage({ range = '5m' }, overview) {
  /** @type {[Page<Refused>, Page<Standing> | null]} */
  const [refusals, budgets] = await Promise.all([
    get('refusals', { page_size: '6' }),
    overview.store.fault ? null : get('budgets', { page_size: '3' }),
  ]);
  const tabs = Object.entries(RANGES).map(([own, label]) =>
    element('a', { href: address('', { range: own }), 'aria-current': own === range && 'true' }, label));
  return [
    heading('Overview', `Pegel ${overview.version} · times in ${overview.time_zone}`, element('nav.tabs', { 'aria-label': 'Range' }, tabs)),
    figures(overview),
    trafficCard(overview, range),
    rankings(overview),
    !!budgets?.items.length && box('div.row.spread', box('h2', 'Budgets with the least left'), element('a', { href: address('budgets') }, 'All budgets')),
    !!budgets?.items.length && box('div.grid', budgets.items.map(budgetCard)),
    card('Latest refusals', 'node', refusalTable(refusals.items), refusals.next && element('a', { href: address('refusals') }, 'All recent refusals')),
  ];
}

/** @param {Overview} overview */
function figures({ traffic, store }) {
  const admitted = traffic.steps.reduce((sum, step) => sum + step.admitted, 0);
  const refused = traffic.steps.reduce((sum, step) => sum + step.refused, 0);
  const shadowed = traffic.limits.reduce((sum, limit) => sum + limit.would_refuse, 0);
  const share = ((refused * 100) / Math.max(1, admitted + refused)).toFixed(1);
  /** @param {string} label @param {string} value @param {string} note @param {string | false} [tone] */
  const figure = (label, value, note, tone) =>
    box('div.card', box('span.muted', label), box(`span.figure.${tone || 'plain'}`, value), box('span.muted.small', note));
  return box('div.figures',
    figure('Admitted', count(admitted), 'requests on this node'),
    figure('Refused', count(refused), `${share}% of this node's requests`, refused > 0 && 'bad'),
    figure('Would be refused', count(shadowed), 'by shadow limits on this node', shadowed > 0 && 'warn'),
    figure('Store', store.fault ? 'Down' : 'Healthy', STORES[store.kind], !!store.fault && 'bad'));
}

/** @param {Overview} overview @param {string} range */
function trafficCard({ traffic: { steps, step_seconds } }, range) {
  if (!steps.some((step) => step.admitted + step.refused)) {
    return card('Traffic', 'node', empty('No requests in this range. Send one through the gateway, and it shows here within seconds.'));
  }
  const step = step_seconds < 60 ? `${step_seconds} s` : `${step_seconds / 60} min`;
  const key = box('div.row', legend('admitted', 'Admitted'), legend('refused', 'Refused'), box('span.small.muted', `· requests per ${step}`));
  return card('Traffic', 'node', key, trafficChart(steps, range === '5m' ? 'second' : 'minute'));
}

/** @param {Overview} overview */
function rankings({ traffic: { limits, callers }, shadow_limits }) {
  const search = (/** @type {string} */ limit) => element('a', { href: address('refusals', { search: limit }) }, limit);
  const wouldRefuse = (/** @type {string} */ name) => limits.find(({ limit }) => limit === name)?.would_refuse ?? 0;
  return box('div.grid',
    card('Top callers', 'node', ranking(
      callers.slice(0, 6).map(({ caller, admitted, refused }) => ({
        name: callerLink(caller),
        text: [count(admitted + refused), refused > 0 && box('span.bad', ` · ${count(refused)} refused`)],
        parts: [[admitted, 'admitted'], [refused, 'refused']],
      })),
      empty('Nobody has called in this range.'))),
    card('Refusals by limit', 'node', ranking(
      limits.filter(({ refused }) => refused).map(({ limit, refused }) => ({ name: search(limit), text: [count(refused)], parts: [[refused, 'refused']] })),
      empty('No limit has refused a request in this range.'))),
    card('Shadow limits', 'node', ranking(
      shadow_limits.map((limit) => ({ name: search(limit), text: [`would refuse ${count(wouldRefuse(limit))}`], parts: [[wouldRefuse(limit), 'near']] })),
      empty('Give a limit ', box('code', 'shadow = true'), ' to see whom it would refuse before you enforce it.'))));
}

/** @param {Standing} standing */
function budgetCard(standing) {
  const { subject, limit, remaining, capacity, burn_down } = standing;
  return box('section.card',
    box('div.row.spread', box('h2', callerLink(subject)), scope('store')),
    box('p', box('strong', amount(remaining)), box('span.muted', ` left of ${amount(capacity)} · ${limit}`)),
    burn_down && burnDownChart(burn_down),
    outlook(standing));
}

/** @param {Standing} standing */
function outlook({ is_exhausted, burn_down, resets_at }) {
  if (is_exhausted) return box('p.small.bad', 'Used up', resets_at ? [' until ', moment(resets_at)] : []);
  if (burn_down?.runs_out_at) return box('p.small.warn', 'At this pace it runs out: ', moment(burn_down.runs_out_at));
  return box('p.small.muted', 'At this pace it lasts the period.');
}

/** @param {Refused[]} refusals @param {string} [otherwise] */
const refusalTable = (refusals, otherwise = 'This node has refused nothing since it started.') => table(refusals, {
  Time: (row) => moment(row.time),
  Caller: (row) => callerLink(row.caller),
  Request: (row) => box('code', `${row.method} ${row.path}`),
  Answer: (row) => (row.is_shadow ? tag('shadow', 'warn') : tag(String(row.status ?? 'refused'), 'bad')),
  Cause: (row) => row.limit ?? box('span.muted', row.reason?.replaceAll('_', ' ') ?? 'upstream'),
  'Trace id': (row) => row.trace_id && box('code.muted', row.trace_id),
}, empty(otherwise));
