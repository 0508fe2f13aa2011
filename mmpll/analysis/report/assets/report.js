// Collects the reader's answers in the gallery, and saves them as corrections.csv.
// Names reach the page only as text nodes, never as markup.

const CARDS_AT_ONCE = 24;
const MATCHES_SHOWN = 50;

const byId = (id) => document.getElementById(id);
const {key, classes, cards} = JSON.parse(byId('data').textContent);
const items = [...document.querySelectorAll('.card')];
// For each card, the positions of the chosen classes. An empty set is no answer.
const answers = restoreAnswers();
let cardsShown = 0;
let picking = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Answers

function restoreAnswers() {
  try {
    const stored = JSON.parse(localStorage.getItem(key)) ?? [];
    return cards.map((_, card) => new Set(stored[card]));
  } catch {
    return cards.map(() => new Set());
  }
}

function storeAnswers() {
  try {
    localStorage.setItem(key, JSON.stringify(answers.map((answer) => [...answer])));
  } catch {
    // Where storage is forbidden, answers last until the page closes.
  }
}

function chosenNames(card) {
  return [...answers[card]].sort((a, b) => a - b).map((position) => classes[position]);
}

function toggle(card, position) {
  if (!answers[card].delete(position)) answers[card].add(position);
  storeAnswers();
  drawCard(card);
  drawProgress();
}

// Cards

function describeAnswer(card) {
  const {size} = answers[card];
  if (size === 0) return '';
  if (size > 1) return `One of these ${size}`;
  return answers[card].has(cards[card].label) ? 'Confirmed' : 'Corrected';
}

// Buttons are added but never replaced, so that the keyboard's focus stays where it is.
function drawCard(card) {
  const item = items[card];
  for (const position of new Set([...cards[card].suggestions, ...answers[card]])) {
    if (item.querySelector(`button[value="${position}"]`)) continue;
    const onclick = () => toggle(card, position);
    const properties = {type: 'button', value: position, dir: 'auto', onclick};
    item.querySelector('.other').before(element('button', properties, classes[position]));
  }
  for (const button of item.querySelectorAll('button[value]')) {
    button.setAttribute('aria-pressed', answers[card].has(Number(button.value)));
  }
  item.classList.toggle('answered', answers[card].size > 0);
  item.querySelector('.answer').textContent = describeAnswer(card);
}

function drawProgress() {
  const answered = answers.filter((answer) => answer.size).length;
  byId('progress').textContent = `${answered} of ${cards.length} answered`;
  byId('download').disabled = answered === 0;
}

function showCards(count) {
  cardsShown = Math.min(count, cards.length);
  items.forEach((item, card) => { item.hidden = card >= cardsShown; });
  byId('more').hidden = cardsShown === cards.length;
  byId('more').textContent = `Show ${Math.min(CARDS_AT_ONCE, cards.length - cardsShown)} more`;
}

function showMoreCards() {
  const firstNew = items[cardsShown];
  showCards(cardsShown + CARDS_AT_ONCE);
  firstNew.querySelector('button').focus();
}

// The picker: one list of classes, shared by every card

const fold = (text) => text.normalize('NFKD').replace(/\p{Mn}/gu, '').toLowerCase();
const foldedNames = classes.map(fold);

function matchingClasses(query) {
  const wanted = fold(query.trim());
  const rank = (position) => {
    if (!wanted) return answers[picking].has(position) ? 0 : 1;
    if (classes[position] === query.trim()) return 0;
    return foldedNames[position].startsWith(wanted) ? 1 : 2;
  };
  const matches = [...classes.keys()].filter((position) => foldedNames[position].includes(wanted));
  return matches.sort((a, b) => rank(a) - rank(b));
}

function drawPicker() {
  const matches = matchingClasses(byId('picker-search').value);
  const rows = matches.slice(0, MATCHES_SHOWN).map((position) => {
    const checked = answers[picking].has(position);
    const onchange = () => toggle(picking, position);
    const box = element('input', {type: 'checkbox', checked, onchange});
    return element('label', {}, box, element('bdi', {}, classes[position]));
  });
  byId('picker-list').replaceChildren(...rows);
  byId('picker-list').scrollTop = 0;
  let note = byId('picker-search').value.trim() ? 'Enter takes the first match.' : '';
  if (matches.length > rows.length) note = `Type to search ${matches.length - rows.length} more.`;
  if (matches.length === 0) note = 'No class matches.';
  byId('picker-note').textContent = note;
}

function openPicker(card) {
  picking = card;
  const thumbnail = items[card].querySelector('img');
  byId('picker-preview').hidden = !thumbnail;
  if (thumbnail) byId('picker-preview').src = thumbnail.src;
  byId('picker-image').textContent = cards[card].image;
  byId('picker-search').value = '';
  drawPicker();
  byId('picker').showModal();
}

function takeFirstMatch(event) {
  if (event.key !== 'Enter' || event.isComposing) return;
  // Otherwise the same key press would reach the button that gets the focus back.
  event.preventDefault();
  const [first] = matchingClasses(event.target.value);
  if (first === undefined) return;
  if (event.target.value.trim() && !answers[picking].has(first)) toggle(picking, first);
  byId('picker').close();
}

// corrections.csv

function csvCell(text) {
  // The apostrophe keeps a spreadsheet from running the cell as a formula.
  const guarded = /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return /[",\r\n]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

function candidatesCell(names) {
  const wouldBeMisread = names.some((name) => /[,;|]|^[[{(]/.test(name));
  return wouldBeMisread ? JSON.stringify(names) : names.join('|');
}

function downloadCorrections() {
  const rows = cards.flatMap(({image}, card) =>
    answers[card].size ? [[image, candidatesCell(chosenNames(card))]] : []);
  const lines = [['image', 'candidates'], ...rows].map((row) => `${row.map(csvCell).join(',')}\r\n`);
  // Without the byte order mark, Excel misreads non-Latin names.
  const href = URL.createObjectURL(new Blob(['\ufeff', ...lines], {type: 'text/csv'}));
  element('a', {href, download: 'corrections.csv'}).click();
}

items.forEach((item, card) => {
  const properties = {type: 'button', className: 'other', onclick: () => openPicker(card)};
  item.querySelector('.choices').append(element('button', properties, 'Other…'));
  drawCard(card);
});
const lastAnswered = answers.findLastIndex((answer) => answer.size);
showCards((Math.floor(Math.max(lastAnswered, 0) / CARDS_AT_ONCE) + 1) * CARDS_AT_ONCE);
drawProgress();
byId('more').onclick = showMoreCards;
byId('download').onclick = downloadCorrections;
byId('picker-search').oninput = drawPicker;
byId('picker-search').onkeydown = takeFirstMatch;
byId('picker-done').onclick = () => byId('picker').close();
