// The pages that list one kind of thing.

const PAGE_SIZE = { page_size: '50' };

/** Links to the first and the next page. @param {string} name @param {Record<string, string>} query @param {Page<unknown>} page */
function pager(name, { cursor, ...rest }, { next }) {
  return (cursor || next) && box('div.row.spread',
    box('span', cursor && element('a', { href: address(name, rest) }, 'First page')),
    next && element('a', { href: address(name, { ...rest, cursor: next }) }, 'Next page'));
}

/** @param {string} page @param {string} name @param {string} label @param {string} [value] */
const filter = (page, name, label, value) =>
  element('form.row', { role: 'search', onsubmit: (event) => (location.hash = address(page, submitted(event))) },
    element('input', { name, type: 'search', value, placeholder: label, 'aria-label': label }), box('button', 'Search'));

/** @type {View} */
async function refusalsPage(query) {
  /** @type {Page<Refused>} */
  const page = await get('refusals', { ...query, ...PAGE_SIZE });
  const otherwise = query.search && 'This node remembers no such refusal. Another node may have sent it, and the log has older ones.';
  return [
    heading('Refusals', 'The last 5,000. Of a flood, only a sample is kept.', filter('refusals', 'search', 'Trace id, caller or limit', query.search)),
    card('Recent refusals', 'node', refusalTable(page.items, otherwise || undefined), pager('refusals', query, page)),
  ];
}

/** @type {View} */
async function budgetsPage(query) {
  /** @type {Page<Standing>} */
  const page = await get('budgets', { ...query, page_size: '24' });
  return [
    heading('Budgets', 'What is left in this period, least first.', button('Export usage', askExport)),
    page.items.length
      ? box('div.grid', page.items.map(budgetCard))
      : box('div.card', empty('No budget has been used in this period. A limit with ', box('code', 'spend = "50 EUR"'), ' shows here after its first request.')),
    pager('budgets', query, page),
  ];
}

function askExport() {
  const today = new Date(clock.now).toLocaleDateString('sv', { timeZone: clock.timeZone });
  ask('Export usage', [
    box('p', 'A CSV file with one row for each day, caller and model.'),
    field('First day', 'from', { type: 'date', value: `${today.slice(0, 8)}01`, required: '' }),
    field('Last day', 'to', { type: 'date', value: today, required: '' }),
  ], 'Download', async ({ from, to }) => {
    const response = await request('GET', `export?${new URLSearchParams({ from, to, format: 'csv' })}`);
    const href = URL.createObjectURL(await response.blob());
    /** @type {HTMLElement} */ (element('a', { href, download: `usage-${from}-${to}.csv` })).click();
    URL.revokeObjectURL(href);
    return 'The export is downloaded.';
  });
}

/** @type {View} */
async function keysPage(query, { plans }) {
  /** @type {Page<Key>} */
  const page = await get('keys', { ...query, ...PAGE_SIZE });
  const create = () => ask('Create a key', [
    field('Id', 'id', { required: '' }, 'The name under which its usage is counted.'),
    planField(plans),
    field('Expires', 'expires_at', { value: 'never', required: '' }, 'A date, a duration (90d) or “never”.'),
    field('Note (optional)', 'note', {}),
  ], 'Create', async ({ plan, ...values }) => secretDialog(await send('POST', 'keys', { ...values, attributes: { plan } })));
  return [
    heading('Keys', 'Those in the store, and those of the keys file.', filter('keys', 'prefix', 'Start of an id', query.prefix), button('Create key', create, 'primary')),
    card('API keys', 'store', table(page.items, {
      Id: (key) => element('a', { href: address('caller', { key: key.id }) }, key.id),
      Status: keyStatus,
      Attributes: (key) => Object.entries(key.attributes).map((pair) => pair.join(': ')).join(', '),
      Source: (key) => (key.is_in_file ? 'Keys file' : 'Store'),
      Expires: (key) => key.expires_at && moment(key.expires_at),
      Note: (key) => key.note,
    }, empty(query.prefix ? 'No id starts like this.' : 'There are no keys yet. Create one, and its holder is counted apart from everyone else.')),
    pager('keys', query, page)),
  ];
}

/** @type {View} */
async function overridesPage(query) {
  /** @type {Page<Override>} */
  const page = await get('overrides', { ...query, ...PAGE_SIZE });
  return [
    heading('Overrides', 'Callers with an amount of their own.'),
    card('In force', 'store', table(page.items, {
      Caller: (row) => callerLink(row.subject),
      Limit: (row) => row.limit,
      Amount: (row) => amount(row.amount),
      Until: (row) => (row.expires_at ? moment(row.expires_at) : 'No end'),
      Reason: (row) => row.reason,
      '': (row) => button('Remove', () => askToRemove(row)),
    }, empty('There are no overrides. To set one, find the caller with the search above.')), pager('overrides', query, page)),
  ];
}

/** @type {View} */
async function lockoutsPage(query) {
  /** @type {Page<Lockout>} */
  const page = await get('lockouts', { ...query, ...PAGE_SIZE });
  const lift = (/** @type {Lockout} */ { id, subject }) => ask(`Lift the lockout of ${subject}?`, [box('p', 'Its failed attempts are forgotten too.')], 'Lift lockout',
    () => send('DELETE', item('lockouts', id)).then(() => 'The lockout is lifted.'));
  return [
    heading('Lockouts', 'Accounts show as hashes. Search for account:NAME to find one by name.'),
    card('In force', 'store', table(page.items, {
      Subject: (row) => callerLink(row.subject),
      Limit: (row) => row.limit,
      Until: (row) => moment(row.locked_until),
      '': (row) => button('Lift', () => lift(row)),
    }, empty('Nobody is locked out.')), pager('lockouts', query, page)),
  ];
}

/** @type {View} */
async function slotsPage(query) {
  /** @type {Page<Slot>} */
  const page = await get('slots', { ...query, ...PAGE_SIZE });
  const free = (/** @type {Slot} */ { id, subject }) => ask(`Free this slot of ${subject}?`, [box('p', 'Requests that are running go on.')], 'Free slot',
    () => send('DELETE', item('slots', id)).then(() => 'The slot is free.'));
  return [
    heading('Slots', 'Agents that hold a place.'),
    card('Taken', 'store', table(page.items, {
      Caller: (row) => callerLink(row.subject),
      Agent: (row) => row.holder || box('span.muted', 'Unnamed'),
      Limit: (row) => row.limit,
      'Free at': (row) => (row.idle_until ? moment(row.idle_until) : `${row.running} running`),
      '': (row) => button('Free', () => free(row)),
    }, empty('No slot is taken. Agents take them under a limit with ', box('code', 'slots'), '.')), pager('slots', query, page)),
  ];
}

/** @type {View} */
async function auditPage(query) {
  /** @type {Page<Change>} */
  const page = await get('audit', { ...query, ...PAGE_SIZE });
  return [
    heading('Audit trail', 'Every change made here, by a command or through the API.'),
    card('Changes', 'store', table(page.items, {
      Time: (row) => moment(row.time),
      Action: (row) => tag(row.action),
      Subject: (row) => callerLink(row.subject),
      Detail: (row) => row.detail,
      Reason: (row) => row.reason,
      By: (row) => (row.actor ? `${row.actor} (${row.address})` : row.address),
    }, empty('Nothing has been changed yet.')), pager('audit', query, page)),
  ];
}
