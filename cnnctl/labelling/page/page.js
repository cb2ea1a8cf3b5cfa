// The labelling page. The server decides what to show; this keeps the screen, the selection and
// the history for undo. A label is drawn only after the server has answered that it is on disk.

const QUESTIONS = 10;
const PAGE = 120;
const POLL_MILLISECONDS = 2000;
const GOLDEN_ANGLE = 137.5;

const VIEWS = {
  groups: {
    title: "Groups",
    task: "Name each group of similar pictures. If one does not belong, first select it, and skip it or give it its own class.",
    empty: "Every group has a label. Go on with the questions.",
    more: "Go on to the questions",
  },
  queue: {
    title: "Questions",
    task: "These teach the model most. Press a class or its number, or Enter to accept a suggestion.",
    empty: "Nothing is left to ask. Stop cnnctl with Ctrl-C, and train a model on the labels.",
    more: "Skip the rest of these",
  },
  sure: {
    title: "Sure",
    task: "The model is sure of these. First correct or skip any that is wrong.",
    empty: "No suggestion is sure enough. Answer more questions first.",
  },
  copies: {
    title: "Copies",
    task: "Each box holds copies of one picture. Those whose labels differ come first.",
    empty: "No copies were found.",
  },
  items: { title: "All", task: "Select any pictures to change their labels.", empty: "There is no such picture.", more: "Show more" },
};
const REVIEW = {
  title: "Suspects",
  task: "The labels that are likeliest wrong come first. Enter accepts the suggestion, and K keeps the label.",
  more: "Keep the rest of these",
};

const $ = (id) => document.getElementById(id);
const thousands = (count) => count.toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;

let status;
let view;
/** The names of the classes, in the order of their keys. */
let classes = [];
/** The pictures on the screen: each is an item of the server's, with its element and its state. */
let tiles = [];
let current = 0;
let listed = PAGE;
/** What each change overwrote, and the screen on which it was made. */
const history = [];
const dismissed = new Set();

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Talking to the server

async function ask(path, body) {
  const options = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("cnnctl does not answer; start it again");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

let work = Promise.resolve();

/** Run jobs one after another, so that quick key presses each find the screen as the last left it. */
function inTurn(job) {
  work = work.then(job).catch((error) => {
    $("error").textContent = error.message;
    $("error").hidden = false;
  });
}

async function save(labels, skipped = []) {
  $("saving").textContent = "Saving…";
  try {
    await ask("labels", { labels, skipped });
  } catch (error) {
    $("saving").textContent = "Not saved";
    throw new Error(`Not saved: ${error.message}`);
  }
  $("saving").textContent = `Saved to ${status.file.split(/[\\/]/).pop()}`;
  $("error").hidden = true;
  for (const tile of tiles) {
    if (Object.hasOwn(labels, tile.input)) Object.assign(tile, { label: labels[tile.input], isSkipped: false });
    if (skipped.includes(tile.input)) tile.isSkipped = true;
  }
}

function remember(items) {
  const before = Object.fromEntries(items.map((item) => [item.input, item.label]));
  return { before, classes: [...classes], view, tiles, sections: [...$("sections").children] };
}

// Changing labels

/** Give each of some tiles the label that `labelOf` returns: null takes it back, undefined skips. */
async function change(some, labelOf) {
  if (!some.length) return;
  const step = remember(some);
  const pairs = some.map((tile) => [tile.input, labelOf(tile)]);
  const skipped = pairs.filter(([, label]) => label === undefined).map(([name]) => name);
  await save(Object.fromEntries(pairs), skipped);
  history.push(step);
  for (const tile of some) Object.assign(tile, { isDone: tile.label !== null || tile.isSkipped, isSelected: false });
  const after = tiles.findIndex((tile, index) => index > tiles.indexOf(some.at(-1)) && !tile.isDone);
  const next = after >= 0 ? after : tiles.findIndex((tile) => !tile.isDone);
  if (next >= 0) moveTo(next);
  drawTiles();
  await refreshStatus();
  if (next < 0 && view === "groups") await show("queue");
  else if (next < 0 && (view === "queue" || view === "sure")) await show(view);
  else if (view === "queue") await refreshHints();
}

const waiting = (some = tiles) => some.filter((tile) => !tile.isDone);

function targets() {
  const selected = tiles.filter((tile) => tile.isSelected);
  return selected.length && !$("viewer").open ? selected : tiles.slice(current, current + 1);
}

/** Return the class that was typed. `Cat` means `cat` if there is such a class. */
function classNamed(text) {
  const name = text.trim().normalize();
  return classes.find((each) => each.toLowerCase() === name.toLowerCase()) ?? name;
}

const give = (name) => change(targets(), () => name);
const accept = (some = targets()) => change(some.filter(hintOf), hintOf);
const keep = (some = targets()) => change(some.filter((tile) => tile.label), (tile) => tile.label);
const skip = () => change(targets(), () => undefined);
const unlabel = () => change(targets().filter((tile) => tile.label), () => null);

async function rename(old, name) {
  if (!name || name === old) return drawClasses();
  if (classes.includes(name) && !confirm(`Merge “${old}” into “${name}”?`)) return drawClasses();
  const members = (await ask("items")).items.filter((item) => item.label === old);
  const step = remember(members);
  await save(Object.fromEntries(members.map((item) => [item.input, name])));
  history.push(step);
  classes = [...new Set(classes.map((each) => (each === old ? name : each)))];
  await refreshStatus();
  await show(view);
}

async function undo() {
  const step = history.at(-1);
  if (!step) return;
  await save(step.before);
  history.pop();
  ({ classes, view, tiles } = step);
  $("sections").replaceChildren(...step.sections);
  const undone = tiles.filter((tile) => Object.hasOwn(step.before, tile.input));
  for (const tile of undone) Object.assign(tile, { label: step.before[tile.input], isDone: false, isSkipped: false });
  await refreshStatus();
  drawView();
  moveTo(tiles.indexOf(undone[0]));
}

async function goOn() {
  if (view === "groups") return show("queue");
  if (view === "queue") return change(waiting(), (tile) => tile.label ?? undefined);
  listed += PAGE;
  return show("items", current);
}

// Loading a screen

async function sectionsOf(name) {
  if (name !== "queue" && name !== "items") return (await ask(name)).sections;
  const answer = await ask(name === "queue" ? `queue?count=${QUESTIONS}` : name);
  const blind = new Set(answer.without_hint);
  const items = answer.items.map((item) => ({ ...item, isBlind: blind.has(item.input) }));
  const filter = name === "items" ? $("filter").value : "";
  const fits = { "": () => true, "-": (item) => !item.label, "=": (item) => item.label === filter.slice(1) };
  return [{ items: items.filter(fits[filter.slice(0, 1)]).slice(0, listed) }];
}

async function show(name, position = 0) {
  const sections = (await sectionsOf(name)).filter((section) => section.items.length);
  [view, tiles] = [name, []];
  $("sections").replaceChildren(...sections.map(sectionElement));
  if (!position) document.querySelector("main").scrollTo(0, 0);
  drawView();
  moveTo(position);
}

function sectionElement({ items, label }, index) {
  const own = items.map(tileOf);
  tiles.push(...own);
  const form = make("form");
  if (view === "groups") {
    const input = make("input", { placeholder: "What are these?", ariaLabel: `Name of group ${index + 1}`, required: true, autocomplete: "off" });
    input.setAttribute("list", "names");
    form.append(input, make("button", {}, "Name the group"));
    let name = "";
    onSubmit(form, async () => {
      // A second name corrects the first.
      const members = own.filter((tile) => !tile.isDone || tile.label === name);
      await change(members, () => (name = classNamed(input.value)));
      tiles[current]?.element.closest("section").querySelector("input")?.focus();
    });
  } else if (view === "sure") {
    form.append(make("h2", {}, label), make("button", { className: "primary", title: "C" }, "Confirm these"));
    onSubmit(form, () => accept(waiting(own)));
  } else if (view === "copies") {
    form.append(make("h2", {}, new Set(items.map((item) => item.label)).size > 1 ? "Labels differed" : "Labels agreed"));
  }
  const grid = make("div", { className: "tiles", role: "listbox", ariaLabel: "Pictures", ariaMultiSelectable: "true" });
  grid.append(...own.map((tile) => tile.element));
  return make("section", {}, ...(form.children.length ? [form] : []), grid);
}

function onSubmit(form, job) {
  form.onsubmit = (event) => {
    event.preventDefault();
    inTurn(job);
  };
}

const pictureOf = (tile, more) => `picture?${new URLSearchParams({ input: tile.input, ...more })}`;

function tileOf(item) {
  const element = $("tile").content.firstElementChild.cloneNode(true);
  const tile = { ...item, element };
  element.title = item.input;
  Object.assign(element.querySelector("img"), { src: pictureOf(tile), alt: item.input });
  element.onclick = ({ target, shiftKey }) => inTurn(() => {
    const index = tiles.indexOf(tile);
    if (index < 0) return;
    if (target.matches(".hint")) return accept([tile]);
    if (target.matches(".enlarge")) $("viewer").showModal();
    else if (shiftKey) select(current, index);
    else tile.isSelected = !tile.isSelected;
    moveTo(index);
  });
  return tile;
}

async function refreshHints() {
  const open = waiting().filter((tile) => !tile.label);
  if (!open.length) return;
  const { items } = await ask(`items?${new URLSearchParams(open.map((tile) => ["input", tile.input]))}`);
  for (const item of items) Object.assign(open.find((tile) => tile.input === item.input), item);
  drawTiles();
}

async function refreshStatus() {
  const isFirst = !status;
  status = await ask("status");
  const used = status.classes.filter(({ count }) => isFirst || count);
  classes = [...new Set([...classes, ...used.map(({ name }) => name)])];
  drawFacts();
  drawClasses();
  drawTiles();
}

// Moving and selecting

function select(from, to) {
  for (const tile of tiles.slice(Math.min(from, to), Math.max(from, to) + 1)) tile.isSelected = true;
}

function selectAll(isSelected) {
  for (const tile of tiles) tile.isSelected = isSelected;
  drawTiles();
}

function moveTo(index) {
  current = Math.max(0, Math.min(index, tiles.length - 1));
  drawTiles();
  if (!tiles.length) return $("viewer").close();
  const tile = tiles[current];
  if (!$("viewer").open) return tile.element.focus();
  $("large").src = pictureOf(tile, { side: 8192 });
}

/** Move sideways by `across`, or else to the nearest picture in the row above or below. */
function step(across, down, isSelecting) {
  const from = tiles[current]?.element.getBoundingClientRect();
  const distances = tiles.map(({ element }) => {
    const { x, y } = element.getBoundingClientRect();
    return (y - from.y) * down > 1 ? 100 * Math.abs(y - from.y) + Math.abs(x - from.x) : Infinity;
  });
  const least = Math.min(...distances);
  const index = least < Infinity ? distances.indexOf(least) : Math.max(0, current + across);
  if (isSelecting) select(current, index);
  moveTo(index);
}

// Drawing

function tint(element, name) {
  element.style.setProperty("--hue", 205 + GOLDEN_ANGLE * classes.indexOf(name));
}

function hintOf(tile) {
  const isIdle = tile.label && view !== "queue" && tile.confidence < 0.5;
  const isShown = !isIdle && !tile.isBlind && !tile.isDone && view !== "groups" && tile.suggested !== tile.label;
  return isShown && tile.suggested;
}

function drawTiles() {
  for (const [index, tile] of tiles.entries()) {
    const { element } = tile;
    const [label, hint] = element.querySelector("figcaption").children;
    element.classList.toggle("current", index === current);
    element.classList.toggle("labelled", Boolean(tile.label));
    element.classList.toggle("skipped", Boolean(tile.isSkipped));
    element.ariaSelected = String(Boolean(tile.isSelected));
    element.tabIndex = index === current ? 0 : -1;
    const note = tile.isSkipped ? "skipped" : tile.isBlind ? "test: no hint" : "";
    label.textContent = tile.label ? `${tile.isDone ? "✓ " : ""}${tile.label}` : note;
    label.hidden = !label.textContent;
    hint.hidden = !hintOf(tile);
    hint.textContent = `${tile.suggested}? ${percent(Math.min(Math.max(tile.confidence, 0.01), 0.99))}`;
    tint(label, tile.label);
    tint(hint, tile.suggested);
  }
  const tile = tiles[current];
  $("viewed").textContent = tile ? [tile.input, tile.label, hintOf(tile) && `${tile.suggested}?`].filter(Boolean).join(" · ") : "";
  $("undo").disabled = !history.length;
}

function drawView() {
  const describe = (name) => ({ ...VIEWS[name], ...(name === "queue" && status.is_review && REVIEW) });
  const names = status.is_review ? ["queue", "copies", "sure", "items"] : ["groups", "queue", "sure", "items"];
  $("views").replaceChildren(...names.map((name) => {
    const onclick = () => inTurn(() => show(name));
    return make("button", { ariaCurrent: String(name === view), onclick }, describe(name).title);
  }));
  const { task, empty, more } = describe(view);
  $("task").textContent = tiles.length ? task : empty;
  $("sections").className = view;
  $("filter").hidden = view !== "items";
  $("more").textContent = more;
  $("more").hidden = !more || (view === "items" ? tiles.length < listed : !tiles.length && view !== "groups");
}

function drawClasses() {
  const counts = new Map(status.classes.map(({ name, count }) => [name, count]));
  $("classes").replaceChildren(...classes.map((name, index) => {
    const key = index < 9 ? [make("kbd", {}, index + 1)] : [];
    const onclick = () => inTurn(() => give(name));
    const button = make("button", { className: "class", title: name, onclick }, ...key, make("bdi", {}, name), make("small", {}, thousands(counts.get(name) ?? 0)));
    const pencil = make("button", { className: "rename", ariaLabel: `Rename ${name}`, title: "Rename" }, "✎");
    const row = make("li", {}, button, pencil);
    pencil.onclick = () => startRenaming(row, name);
    tint(button, name);
    return row;
  }));
  $("names").replaceChildren(...classes.map((name) => new Option(name)));
  const chosen = $("filter").value;
  const options = [["All pictures", ""], ["Without a label", "-"], ...classes.map((name) => [name, `=${name}`])];
  $("filter").replaceChildren(...options.map(([text, value]) => new Option(text, value, false, value === chosen)));
}

function startRenaming(row, old) {
  const input = make("input", { value: old, ariaLabel: `New name of ${old}` });
  const form = make("form", {}, input);
  const shown = [...row.children];
  onSubmit(form, () => {
    const name = classNamed(input.value);
    return rename(old, name === old ? input.value.trim() : name);
  });
  input.onblur = () => setTimeout(() => row.replaceChildren(...shown));
  row.replaceChildren(form);
  input.select();
  input.focus();
}

function drawFacts() {
  const { labelled, pictures, looked_at: seen, judged, right, interval, tested } = status;
  $("count").textContent = `${thousands(labelled)} of ${thousands(pictures)} labelled`;
  Object.assign($("labelled"), { max: pictures, value: labelled });
  $("looking").textContent = seen < pictures ? `The model has looked at ${thousands(seen)} so far. You can begin.` : "";
  $("quality").textContent = [
    judged && labelled < pictures && `Suggestions are right on ${right} of ${judged} random pictures like those left: expect ${percent(interval[0])} to ${percent(interval[1])}.`,
    !status.is_review && (tested ? `Kept for a fair test: ${thousands(tested)}.` : "Nothing can test a model yet: answer some questions."),
  ].filter(Boolean).join(" ");
  const warnings = status.notices.filter((text) => !dismissed.has(text)).map((text) => warning(text));
  const lost = Object.keys(status.lost).length;
  const text = `Another program has saved the file without ${lost} of the labels that you gave here.`;
  if (lost && !dismissed.has(text)) {
    const restore = () => inTurn(() => save(status.lost).then(refreshStatus));
    warnings.push(warning(text, make("button", { onclick: restore }, "Put them back"), " "));
  }
  // Drawing them anew at each poll would take a button from under the pointer.
  const drawn = make("div", {}, ...warnings);
  if (drawn.textContent !== $("warnings").textContent) $("warnings").replaceChildren(...warnings);
}

function warning(text, ...buttons) {
  const onclick = () => {
    dismissed.add(text);
    drawFacts();
  };
  return make("p", {}, `${text} `, ...buttons, make("button", { onclick }, "Dismiss"));
}

// Keys and buttons

function toggleViewer() {
  if ($("viewer").open) $("viewer").close();
  else $("viewer").showModal();
  moveTo(current);
}

const KEYS = {
  enter: () => accept(),
  k: () => keep(),
  c: () => view === "sure" && accept(waiting()),
  s: skip,
  delete: unlabel,
  backspace: unlabel,
  z: undo,
  f: toggleViewer,
  a: () => selectAll(true),
  " ": () => tiles[current]?.element.click(),
  "?": () => $("keys").showModal(),
  arrowleft: (event) => step(-1, 0, event.shiftKey),
  arrowright: (event) => step(1, 0, event.shiftKey),
  arrowup: (event) => step(0, -1, event.shiftKey),
  arrowdown: (event) => step(0, 1, event.shiftKey),
};

document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  if (key === "escape" && !document.querySelector("dialog[open]")) return inTurn(() => selectAll(false) ?? moveTo(current));
  const isForControl = event.target.matches("input, select") || $("keys").open
    || (event.target.matches("button") && !$("viewer").open && (key === "enter" || key === " "));
  const isForBrowser = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z" && key !== "a");
  if (isForControl || isForBrowser) return;
  // A French keyboard has its digits on Shift, so their place counts too.
  const number = Number(/^[1-9]$/.test(key) ? key : event.code.match(/^Digit([1-9])$/)?.[1]);
  const job = number ? () => classes[number - 1] && give(classes[number - 1]) : Object.hasOwn(KEYS, key) && KEYS[key];
  if (key === "n") $("name").focus();
  else if (!job) return;
  event.preventDefault();
  // Pictures that nobody has seen must not be labelled by a key that is held, or pressed too soon.
  const seen = tiles;
  if (job && (!event.repeat || key.startsWith("arrow"))) inTurn(() => (seen === tiles || job === undo) && job(event));
};

onSubmit($("new"), async () => {
  const name = classNamed($("name").value);
  // Somebody who only lists the classes does not mean to label the outlined picture.
  if (classes.includes(name) || tiles.some((tile) => tile.isSelected)) await give(name);
  else if (name) classes.push(name);
  $("name").value = "";
  drawClasses();
  moveTo(current);
});
for (const [id, job] of Object.entries({ undo, skip, accept, clear: unlabel, more: goOn, help: KEYS["?"] })) {
  $(id).onclick = () => inTurn(() => job());
}
$("filter").onchange = () => inTurn(() => show("items"));
$("large").onclick = () => $("large").classList.toggle("whole");
$("viewer").onclose = () => moveTo(current);
$("error").onclick = () => ($("error").hidden = true);
window.onfocus = () => inTurn(refreshStatus);

inTurn(async function start() {
  await refreshStatus();
  if (status.looked_at || status.is_review) return show(status.labelled ? "queue" : "groups");
  $("task").textContent = "Looking at the first pictures…";
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS / 4));
  return start();
});
setInterval(() => {
  if (status?.looked_at < status?.pictures) inTurn(async () => drawFacts(status = await ask("status")));
}, POLL_MILLISECONDS);
