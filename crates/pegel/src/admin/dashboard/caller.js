// One caller: a gauge for each limit, and all that can be done about it.

/** @type {Record<string, string>} */
const WINDOWS = { '1s': 'second', '1m': 'minute', '1h': 'hour', '1d': 'day' };
/** @type {Record<string, string>} */
const UNITS = { concurrent: 'requests at once', slots: 'agent slots', spend: '', bytes: '' };

/** @type {View} */
async function callerPage(caller, { plans }) {
  const name = Object.entries(caller).map((pair) => pair.join(':')).join(' + ') || 'Global limits';
  /** @type {Usage} */
  const { key, attributes, limits, refusals } = await get('usage', caller);
  const facts = Object.entries(attributes).filter(([own]) => !(own in caller)).map((pair) => tag(pair.join(': ')));
  const about = box('span.row', key && keyStatus(key), facts, key?.is_in_file && 'From the keys file, where it is changed or revoked.', key?.note);
  const isChangeable = key && !key.is_in_file && key.status !== 'revoked';
  const refusing = limits.filter((standing) => standing.is_exhausted && !standing.is_shadow);
  const budgetsLast = limits.toSorted((one, other) => Number(!!one.burn_down) - Number(!!other.burn_down));
  return [
    heading(name, about, ...(isChangeable ? keyActions(key, plans) : [])),
    refusing.length > 0 && box('div.banner', refusing.map(({ limit, ready_at }) =>
      box('p', `The limit “${limit}” refuses this caller`, ready_at ? [' until ', moment(ready_at)] : [], '.'))),
    box('div.row.spread', box('h2', 'Limits'), scope('store')),
    limits.length
      ? box('div.grid.uneven', budgetsLast.map((standing) => limitCard(standing.subject === 'global' ? {} : caller, standing)))
      : box('div.card', empty('No limit counts by these attributes alone.')),
    card('Latest refusals', 'node', refusalTable(refusals, 'This node remembers no refusal of this caller.')),
  ];
}

/** @param {Record<string, string>} caller @param {Standing} standing */
function limitCard(caller, standing) {
  const { limit, subject, unit, routes, percent, is_exhausted, is_shadow, resets_at, override, burn_down } = standing;
  const isSize = unit === 'characters' || unit === 'bytes';
  const tone = is_exhausted && !is_shadow ? 'refused' : percent >= 80 ? 'near' : 'admitted';
  const per = standing.window ? ` per ${WINDOWS[standing.window] ?? standing.window}` : isSize ? ' per request' : '';
  const whole = `${amount(standing.amount)} ${UNITS[unit] ?? unit}${per}${standing.capacity === standing.amount ? '' : `, burst ${amount(standing.capacity)}`}`;
  const source = override ? tag('override', 'good') : standing.plan && tag(`plan ${standing.plan}`);
  return element(`section.card.${tone === 'refused' ? 'alarm' : 'plain'}`, { 'aria-label': limit },
    box('div.row.spread', box('h2', limit), box('span.row', is_shadow && tag('shadow', 'warn'), source)),
    box('p', isSize ? whole : [box('span.figure', amount(standing.used)), box('span.muted', ` of ${whole}`)]),
    !isSize && standing.capacity !== 'unlimited' && bar(`${percent}% used`, [[Math.min(percent, 100), tone]], 'thick'),
    box('div.small.muted', box('p', `Counts ${subject} on ${routes.join(', ') || 'all routes'}`), resets_at && box('p', 'Resets ', moment(resets_at))),
    burn_down && burnDownChart(burn_down),
    burn_down && outlook(standing),
    override && box('p.small', `“${override.reason}”`, override.expires_at ? [', until ', moment(override.expires_at)] : ', with no end'),
    box('div.row.actions',
      button('Set override', () => askOverride(caller, standing)),
      override && button('Remove override', () => askToRemove(override)),
      !isSize && unit !== 'concurrent' && button('Reset', () => askReset(caller, standing))));
}

/** @param {Record<string, string>} caller @param {Standing} standing */
function askOverride(caller, { limit, subject, amount: current, capacity, override }) {
  ask(`Override “${limit}” for ${subject}`, [
    field('Amount', 'amount', { value: current, required: '' }, `Now ${current}. “unlimited” lifts the limit, and 0 blocks.`),
    capacity !== current && field('Burst', 'burst', { type: 'number', min: 1, value: capacity }),
    field('Until', 'expires_at', { required: '', placeholder: 'friday' }, `A day, date, duration (3d) or “never”. A day lasts to its end in ${clock.timeZone}.`),
    field('Reason', 'reason', { required: '', value: override?.reason }),
  ], 'Save override', async ({ burst, ...values }) => {
    await send('POST', 'overrides', { caller, limit, burst: burst ? Number(burst) : null, ...values });
    return 'The override is in force.';
  });
}

/** @param {Override} override */
function askToRemove({ id, limit, subject }) {
  ask(`Remove the override of “${limit}”?`, [box('p', `${subject} gets the policy's amount again, and keeps what is used.`)], 'Remove',
    () => send('DELETE', item('overrides', id)).then(() => 'The override is removed.'));
}

/** @param {Record<string, string>} caller @param {Standing} standing */
function askReset(caller, { limit, subject, used }) {
  ask(`Reset “${limit}” for ${subject}?`, [box('p', `The ${amount(used)} used so far are forgiven. This cannot be undone.`), field('Reason (optional)', 'reason', {})], 'Reset usage',
    ({ reason }) => send('POST', 'resets', { caller, limit, reason: reason || null }).then(() => 'The usage is reset.'));
}

/** @param {Key} key */
const keyStatus = ({ status }) => tag(status, status === 'active' ? 'good' : 'bad');

/** @param {string[]} plans @param {string} [chosen] */
const planField = (plans, chosen) => plans.length > 0 && box('label', 'Plan', element('select', { name: 'plan' },
  ['', ...plans].map((plan) => element('option', { value: plan, selected: plan === chosen && '' }, plan || 'None'))));

/** @param {Key} key @param {string[]} plans */
function keyActions(key, plans) {
  const path = item('keys', key.id);
  const edit = () => ask(`Change ${key.id}`, [
    planField(plans, key.attributes.plan),
    field('Expires', 'expires_at', { placeholder: key.expires_at ?? 'never' }, 'Leave it empty to keep it as it is.'),
    field('Note', 'note', { value: key.note ?? '' }),
  ], 'Save', ({ plan, expires_at, note }) =>
    send('PATCH', path, { attributes: { plan }, expires_at: expires_at || null, note }).then(() => 'The key is changed.'));
  const rotate = () => ask(`Rotate ${key.id}`, [
    field('Overlap', 'overlap', { value: '1d', required: '' }, 'How long the old secret goes on working. 0s ends it now.'),
  ], 'Rotate key', async (values) => secretDialog(await send('POST', `${path}/rotate`, values)));
  const revoke = () => ask(`Revoke ${key.id}?`, [box('p', 'It stops working at once, and for good.'), field('Reason (optional)', 'reason', {})], 'Revoke key',
    ({ reason }) => send('DELETE', `${path}?${new URLSearchParams(reason ? { reason } : {})}`).then(() => 'The key is revoked.'));
  return [button('Change', edit), button('Rotate', rotate), button('Revoke', revoke, 'danger')];
}

/** @param {Key} key */
const secretDialog = (key) => element('form', { method: 'dialog' },
  element('h2', { id: 'dialog-title' }, `The secret of ${key.id}`),
  field('Secret', 'secret', { value: key.secret, readonly: '', onfocus: (event) => /** @type {HTMLInputElement} */ (event.target).select() },
    'Copy it now. Pegel keeps only its hash, and cannot show it again.'),
  box('div.row', button('Done', closeDialog, 'primary')));
