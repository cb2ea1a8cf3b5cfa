// The table of all answers. An answer has a `name`, and the server's `row` or else an `error`.
// It may have its picture's `file`, its `mask` as a PNG file, and the `cells` that were given.

import { showCard } from "./card.js";
import { byId, counted, element, number, percent } from "./dom.js";
import { asCsv, asZip, save } from "./saving.js";
import { has, model, plainly } from "./server.js";

const MAX_ROWS = 1000;
const MAX_COLUMNS = 30;
const REDRAW_MS = 250;
const OBJECT_COLUMNS = ["label", "confidence", "left", "top", "right", "bottom"];

const answerColumns = has("objects")
  ? OBJECT_COLUMNS
  : [...new Set([...model.columns.slice(1), ...model.output_columns])];
const maskNames = new Set();
let answers = [];
let selected = null;
let order = null;
let redraw = null;

/** Return the header, and a line for each answer or for each object that it has. */
function tabulate(columns, recordsOf) {
  const given = [...new Set(answers.flatMap((answer) => [...(answer.cells?.keys() ?? [])]))];
  const faults = answers.some((answer) => answer.error) ? ["why no answer"] : [];
  const own = ["input", ...columns, ...faults];
  const lines = answers.flatMap((answer) => (answer.error ? [{}] : recordsOf(answer.row)).map((record) => ({
    answer,
    cells: [
      answer.name,
      ...columns.map((column) => (Object.hasOwn(record, column) ? record[column] : "")),
      ...faults.map(() => plainly(answer.error ?? "")),
      ...given.map((name) => answer.cells?.get(name) ?? ""),
    ],
  })));
  return { header: [...own, ...given.map((name) => (own.includes(name) ? `given ${name}` : name))], lines };
}

function cellText(value, column) {
  if (typeof value !== "number") return value;
  if (has(column) && ["anomalous", "unfamiliar"].includes(column)) return value ? "yes" : "no";
  const isShare = column === "confidence" || model.output_columns.includes(column);
  return isShare && model.classes.length ? percent(value) : number(value);
}

function compare(first, second) {
  const [one, other] = [first.cells[order.column], second.cells[order.column]];
  const areNumbers = one !== "" && other !== "" && !isNaN(one - other);
  return order.sign * (areNumbers ? one - other : String(one).localeCompare(other, "en", { numeric: true }));
}

function headerCell(name, column) {
  const onclick = () => {
    order = { column, sign: order?.column === column ? -order.sign : 1 };
    draw();
  };
  const arrow = order?.column !== column ? "" : order.sign > 0 ? " ↑" : " ↓";
  return element("th", {}, element("button", { onclick, title: "Sort by this column" }, name + arrow));
}

function draw() {
  redraw = null;
  // A picture without objects keeps a line here, so that it can still be looked at.
  const recordsOf = (row) => (!has("objects") ? [row] : row.objects.length ? row.objects : [{ label: "(no objects)" }]);
  const { header, lines } = tabulate(answerColumns, recordsOf);
  const listed = order ? lines.sort(compare).slice(0, MAX_ROWS) : lines.slice(-MAX_ROWS);
  const columns = header.slice(0, MAX_COLUMNS);
  const rows = listed.map(({ answer, cells }) => {
    const rest = columns.slice(1).map((name, at) => element("td", {}, cellText(cells[at + 1], name)));
    const row = element("tr", { answer }, element("td", {}, element("button", {}, answer.name)), ...rest);
    row.classList.toggle("selected", answer === selected);
    row.classList.toggle("alert", Boolean(answer.error || (has("anomalous") && answer.row.anomalous)));
    return row;
  });
  byId("table").tHead.replaceChildren(element("tr", {}, ...columns.map(headerCell)));
  byId("table").tBodies[0].replaceChildren(...rows);
  const faults = answers.filter((answer) => answer.error).length;
  const isCut = lines.length > MAX_ROWS || header.length > MAX_COLUMNS;
  byId("count").textContent = counted(answers.length - faults, "answer") + (faults ? `, ${counted(faults, "file")} without one` : "");
  byId("cut").hidden = !isCut;
  byId("all").hidden = !answers.length;
}

/** Move a mask out of its row, which then names the mask's file in the zip. */
function takeMask(answer) {
  const stem = answer.name.replaceAll("\\", "_").replace(/\.[^./]*$/, "");
  let name = `${stem}-mask.png`;
  for (let copy = 2; maskNames.has(name.toLowerCase()); copy++) name = `${stem}-mask-${copy}.png`;
  maskNames.add(name.toLowerCase());
  answer.mask = Uint8Array.from(atob(answer.row.mask), (letter) => letter.charCodeAt(0));
  answer.row.mask = name;
}

export function add(answer) {
  if (has("mask") && answer.row) takeMask(answer);
  answers.push(answer);
  redraw ??= setTimeout(draw, REDRAW_MS);
}

export function select(answer) {
  selected = answer;
  for (const row of byId("table").tBodies[0].rows) row.classList.toggle("selected", row.answer === answer);
  showCard(answer);
  if (answer) byId("card").scrollIntoView({ block: "nearest" });
}

export function clear() {
  answers = [];
  order = null;
  maskNames.clear();
  select(null);
  draw();
}

function saveCsv(name, columns, recordsOf) {
  const { header, lines } = tabulate(columns, recordsOf);
  save(`${model.name}-${name}.csv`, asCsv([header, ...lines.map((line) => line.cells)]));
}

byId("table").tBodies[0].onclick = ({ target }) => select(target.closest("tr").answer);
byId("save-csv").onclick = () => saveCsv("answers", answerColumns, (row) => (has("objects") ? row.objects : [row]));
byId("save-counts").hidden = !has("objects");
byId("save-counts").onclick = () => saveCsv("counts", model.output_columns, (row) => [row]);
byId("save-masks").hidden = !has("mask");
byId("save-masks").onclick = () => {
  const masks = answers.filter((answer) => answer.mask).map((answer) => [answer.row.mask, answer.mask]);
  save(`${model.name}-masks.zip`, asZip(masks));
};
