// Building blocks. Text only ever becomes text nodes and attribute values, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | false | undefined | ((event: Event) => void)>} Attributes */

const SHAPES = new Set(['svg', 'g', 'rect', 'path', 'line', 'title']);

/**
 * @param {string} selector A tag and its classes, as in `p.muted.small`.
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
function element(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split('.');
  const node = SHAPES.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  if (classes.length) node.setAttribute('class', classes.join(' '));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') Object.assign(node, { [name]: value });
    else if (value !== false && value !== undefined) node.setAttribute(name, String(value));
  }
  // What is absent keeps its place, so that `patch` still pairs up the nodes after it.
  for (const child of children.flat()) node.append(child || document.createComment(''));
  return node;
}

/** An element without attributes. @param {string} selector @param {...(Child | Child[])} children */
const box = (selector, ...children) => element(selector, {}, ...children);

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Makes the children of `parent` equal to `wanted` in place, so that focus, selection and typed text survive.
 * @param {Element} parent @param {Node[]} wanted
 */
function patch(parent, wanted) {
  wanted.forEach((next, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old instanceof Element && next instanceof Element) {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      if (next instanceof HTMLElement) Object.assign(old, { onclick: next.onclick, onsubmit: next.onsubmit });
      patch(old, [...next.childNodes]);
    } else if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {number} value */
const count = (value) => value.toLocaleString('en');

/** An amount of the API, for reading: money above a unit is cut to cents. @param {string} text */
function amount(text) {
  const [number, unit] = text.split(' ');
  if (Number.isNaN(Number(number))) return text;
  const digits = Number(number) < 1 ? 4 : 2;
  const least = number.includes('.') ? 2 : 0;
  const shown = Number(number).toLocaleString('en', { minimumFractionDigits: least, maximumFractionDigits: digits });
  return unit ? `${shown} ${unit}` : shown;
}

/** @type {Record<string, Intl.DateTimeFormatOptions>} */
const TIME_FORMS = {
  second: { timeStyle: 'medium' },
  minute: { timeStyle: 'short' },
  day: { month: 'short', day: 'numeric' },
  full: { weekday: 'short', month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit' },
  year: { dateStyle: 'medium', timeStyle: 'short' },
};

/** The gateway's clock and zone, as of the last refresh. */
const clock = { now: 0, timeZone: 'UTC' };

/** @param {string} time @param {string} form */
const timeText = (time, form) => new Date(time).toLocaleString('en-GB', { ...TIME_FORMS[form], timeZone: clock.timeZone });

/** A time, as exactly as its distance from now calls for. @param {string} time */
function moment(time) {
  const hours = Math.abs(Date.parse(time) - clock.now) / 3.6e6;
  const form = hours < 1 ? 'second' : hours < 24 * 60 ? 'full' : 'year';
  return element('time', { datetime: time, title: time }, timeText(time, form));
}

/** @param {string} text @param {string} [tone] */
const tag = (text, tone = 'muted') => box(`span.tag.${tone}`, text);

/** @param {...(Child | Child[])} text */
const empty = (...text) => box('p.empty', ...text);

/** @param {string} label @param {() => void} onclick @param {string} [tone] */
const button = (label, onclick, tone = 'plain') => element(`button.${tone}`, { type: 'button', onclick }, label);

/** @param {string} title @param {Child} about @param {...Child} tools */
const heading = (title, about, ...tools) =>
  box('div.row.spread', box('div', box('h1', title), box('p.muted', about)), box('div.row', tools));

/** Says where a figure comes from. @param {'node' | 'store'} source */
function scope(source) {
  const [text, title] = source === 'node'
    ? ['This node', 'Seen by this node since it started']
    : ['All nodes', 'Read from the store, which all nodes share'];
  return element('span.tag.muted', { title }, text);
}

/** @param {string} title @param {'node' | 'store'} source @param {...Child} content */
const card = (title, source, ...content) => box('section.card', box('div.row.spread', box('h2', title), scope(source)), content);

/** @template T @param {T[]} rows @param {Record<string, (row: T) => Child | Child[]>} columns @param {Child} otherwise */
function table(rows, columns, otherwise) {
  if (!rows.length) return otherwise;
  const cells = (/** @type {T} */ row) =>
    Object.entries(columns).map(([label, cell]) => element('td', { 'data-label': label }, cell(row)));
  const head = box('thead', box('tr', Object.keys(columns).map((label) => box('th', label))));
  return box('div.scroll', box('table', head, box('tbody', rows.map((row) => box('tr', cells(row))))));
}

/** The address of a page. @param {string} page @param {Record<string, string>} [query] */
const address = (page, query = {}) => `#/${page}?${new URLSearchParams(query)}`.replace(/\?$/, '');

/** The attributes in a name such as `key:k1` or `household:h1 + user:u1`. @param {string} name */
function attributesOf(name) {
  const parts = name.split(/ \+ (?=\w+:)/).map((part) => /^(\w+):(.*)$/s.exec(part));
  return Object.fromEntries(parts.flatMap((part) => (part ? [[part[1], part[2]]] : [])));
}

/** A link to a caller's page, unless the name is a hash or nobody's. @param {string} name */
function callerLink(name) {
  if (name === 'anonymous' || /#[0-9a-f]{16}/.test(name)) return box('span', name);
  return element('a', { href: address('caller', attributesOf(name)) }, name);
}

/** @param {string} label @param {string} name @param {Attributes} attributes @param {string} [hint] */
const field = (label, name, attributes, hint) =>
  box('label', label, element('input', { name, autocomplete: 'off', ...attributes }), hint && box('span.muted.small', hint));

/** The text of a form's fields by name. @param {Event} event */
function submitted(event) {
  event.preventDefault();
  const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
  return Object.fromEntries([...form].map(([name, value]) => [name, String(value).trim()]));
}

/** @param {Element} form */
function openDialog(form) {
  const dialog = /** @type {HTMLDialogElement} */ (byId('dialog'));
  dialog.replaceChildren(form);
  dialog.showModal();
}

const closeDialog = () => /** @type {HTMLDialogElement} */ (byId('dialog')).close();

/**
 * Asks before a change. The dialog stays open, with the cause, if the change fails.
 * @param {string} title @param {Child[]} content @param {string} verb
 * @param {(values: Record<string, string>) => Promise<string | Element>} change Gives a notice, or the next dialog.
 */
function ask(title, content, verb, change) {
  const fault = element('p.bad', { role: 'alert' });
  const confirm = box('button.primary', verb);
  const onsubmit = async (/** @type {Event} */ event) => {
    const values = submitted(event);
    confirm.setAttribute('disabled', '');
    try {
      const outcome = await change(values);
      closeDialog();
      if (typeof outcome === 'string') announce(outcome);
      else openDialog(outcome);
      await refresh();
    } catch (error) {
      fault.textContent = messageOf(error);
      confirm.removeAttribute('disabled');
    }
  };
  const buttons = box('div.row', button('Cancel', closeDialog), confirm);
  openDialog(element('form', { onsubmit }, element('h2', { id: 'dialog-title' }, title), content, fault, buttons));
}

/** @param {string} text */
function announce(text) {
  const shown = document.createTextNode(text);
  byId('notice').replaceChildren(shown);
  setTimeout(() => shown.remove(), 5000);
}

/** @param {unknown} error */
function messageOf(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1);
}
