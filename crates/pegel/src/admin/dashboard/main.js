// Signing in, finding the page for the address, and keeping it fresh.

const REFRESH_MS = 2000;

/** @type {Map<string, [string, View]>} */
const PAGES = new Map([
  ['', ['Overview', overviewPage]],
  ['refusals', ['Refusals', refusalsPage]],
  ['budgets', ['Budgets', budgetsPage]],
  ['keys', ['Keys', keysPage]],
  ['overrides', ['Overrides', overridesPage]],
  ['lockouts', ['Lockouts', lockoutsPage]],
  ['slots', ['Slots', slotsPage]],
  ['audit', ['Audit', auditPage]],
  ['caller', ['Caller', callerPage]],
]);

/** Only the latest refresh may draw. */
let latest = 0;
/** @type {string | null} The address that is on screen. */
let drawn = null;

/** @param {string} page @param {Child[]} content */
function draw(page, content) {
  const isSignedIn = sessionStorage.getItem(TOKEN) !== null;
  const links = [...PAGES].filter(([name]) => isSignedIn && name !== 'caller');
  patch(byId('pages'), links.map(([name, [label]]) => element('a', { href: address(name), 'aria-current': name === page && 'page' }, label)));
  byId('find').hidden = byId('leave').hidden = !isSignedIn;
  const [main, place] = [byId('main'), isSignedIn ? location.hash : null];
  if (place !== drawn) main.replaceChildren();
  patch(main, [...box('div', content).childNodes]);
  if (place !== drawn && drawn !== null) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  drawn = place;
}

/** @param {string} [fault] */
function signIn(fault) {
  sessionStorage.removeItem(TOKEN);
  const onsubmit = (/** @type {Event} */ event) => {
    sessionStorage.setItem(TOKEN, submitted(event).token);
    refresh();
  };
  draw('', [element('form.card.sign-in', { onsubmit },
    box('h1', 'Sign in'),
    box('p.muted', box('code', 'pegel dashboard'), ' prints a link that signs you in. Or paste the token from ', box('code', 'PEGEL_ADMIN_TOKEN'), ' or ', box('code', 'pegel.token'), '.'),
    field('Admin token', 'token', { type: 'password', required: '', pattern: '\\s*[!-~]+\\s*' }),
    element('p.bad', { role: 'alert' }, fault),
    box('button.primary', 'Sign in'))]);
}

async function refresh() {
  const own = ++latest;
  if (location.hash.startsWith('#token=')) {
    sessionStorage.setItem(TOKEN, new URLSearchParams(location.hash.slice(1)).get('token') ?? '');
    history.replaceState(null, '', '#/');
  }
  if (sessionStorage.getItem(TOKEN) === null) return signIn();
  const [page, search] = location.hash.slice(2).split('?');
  const query = Object.fromEntries(new URLSearchParams(search));
  const [title, view] = PAGES.get(page) ?? ['Overview', overviewPage];
  document.title = `${title} · Pegel`;
  try {
    /** @type {Overview} */
    const overview = await get('overview', page === '' ? query : {});
    Object.assign(clock, { now: Date.parse(overview.time), timeZone: overview.time_zone });
    const content = await view(query, overview);
    if (own !== latest) return;
    byId('fault').textContent = overview.store.fault && `${messageOf(overview.store.fault)} (${overview.store.place})`;
    draw(page, content);
  } catch (error) {
    if (own !== latest) return;
    const status = error instanceof Refusal ? error.status : 503;
    if (status === 401) return signIn('This is not the admin token.');
    const isStale = status >= 500 && drawn === location.hash;
    byId('fault').textContent = isStale ? `${messageOf(error)}. What you see may be out of date.` : '';
    if (!isStale) draw(page, [box('div.card', empty(`${messageOf(error)}.`))]);
  }
}

/** Where the search box leads. @param {string} text */
function destination(text) {
  if (/^[0-7][0-9A-HJKMNP-TV-Z]{25}$/i.test(text)) return address('refusals', { search: text });
  if (/^(\d+\.){3}\d+$|^[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*$/i.test(text)) return address('caller', { ip: text });
  return address('caller', /^\w+:/.test(text) || text === 'global' ? attributesOf(text) : { key: text });
}

async function keepFresh() {
  if (!document.hidden && sessionStorage.getItem(TOKEN) !== null) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

byId('find').onsubmit = (event) => (location.hash = destination(submitted(event).text));
byId('leave').onclick = () => {
  latest += 1;
  signIn();
};
// A secret that was shown must not stay in the page.
byId('dialog').onclose = () => byId('dialog').hasAttribute('open') || byId('dialog').replaceChildren();
addEventListener('hashchange', refresh);
refresh().then(() => setTimeout(keepFresh, REFRESH_MS));
