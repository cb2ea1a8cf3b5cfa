// The page's start: it takes files and typed inputs, asks the server and fills the table.

import { byId, counted, text } from "./dom.js";
import { asNumber, offerForm } from "./forms.js";
import { chosenFiles, droppedFiles, isClutter, rowsOf } from "./reading.js";
import { ask, askAboutPicture, checkModel, model, plainly, ServerFault } from "./server.js";
import { add, clear, select } from "./table.js";

const MAX_CELLS_AT_ONCE = 500_000;

const takesPictures = model.takes.includes("pictures");
const takesRows = model.takes.includes("rows");
const isTable = ({ name }) => /\.(csv|tsv|txt)$/i.test(name) && (takesRows || !takesPictures);
const mayBePicture = ({ file }) => takesPictures && /^$|^image\/|dicom|octet-stream/.test(file.type);

let queue = Promise.resolve();
let stops = 0;
let typed = 0;

const remark = (message) => byId("remarks").append(text("note", message));

async function answerPicture({ name, file }) {
  const { predictions, notices, error } = await askAboutPicture(file);
  return [{ name, file, row: predictions?.[0], notices, error }];
}

/** Return the names of a table's columns, and remove them from its rows if it has them. */
function takeHeader(rows) {
  const isWord = (cell) => typeof asNumber(cell) === "string";
  const known = new Set(model.input_columns.map(({ name }) => name.toLowerCase()));
  const first = rows[0] ?? [];
  const hasHeader = takesRows
    ? first.some((cell) => isWord(cell) && known.has(cell.trim().toLowerCase()))
    : first.every(isWord);
  const header = hasHeader ? rows.shift()?.map((name) => name.trim()) : null;
  const repeated = header?.find((name, index) => name && header.indexOf(name) < index);
  if (repeated) throw new Error(`This file has two columns called ${repeated}.`);
  if (!rows.length) throw new Error("This file has no rows.");
  return header;
}

async function answerTable({ name, file }) {
  const { rows, delimiter } = await rowsOf(file);
  const header = takeHeader(rows);
  const cells = rows.map((row) => header && new Map(header.map((column, index) => [column, row[index]])));
  const inputs = rows.map((row, index) => (!takesRows ? row.map(asNumber) : header ? Object.fromEntries(cells[index]) : row));
  const step = Math.min(model.limits.inputs, Math.ceil(MAX_CELLS_AT_ONCE / rows[0].length));
  const answers = [];
  for (let start = 0; start < rows.length; start += step) {
    const rowName = (index) => `row ${start + Number(index) + 1}`;
    const reply = await ask(JSON.stringify({ inputs: inputs.slice(start, start + step) }), { delimiter });
    if (reply.error) throw new Error(reply.error.replace(/^(?:inputs\W+)?input (\d+)/, (_, index) => rowName(index)));
    for (const notice of reply.notices ?? []) remark(`${name}: ${plainly(notice)}`);
    for (const [index, row] of reply.predictions.entries()) {
      answers.push({ name: `${name}, ${rowName(index)}`, row, cells: cells[start + index] });
    }
  }
  return answers;
}

async function answerFile(item) {
  try {
    if (!isTable(item) && !takesPictures) throw new Error("This is not a CSV file. Save it as one, or give it to cnnctl predict.");
    return await (isTable(item) ? answerTable(item) : answerPicture(item));
  } catch (fault) {
    if (fault instanceof ServerFault) throw fault;
    return [{ name: item.name, error: fault.message }];
  }
}

/** Answer the files of one drop in turn, until `stops` differs from `stopsBefore`. */
async function answerFiles(found, stopsBefore) {
  // A folder holds other files too. One that was chosen by itself gets an answer or a reason.
  const all = (await found).filter(({ name }) => !isClutter(name));
  const items = all.filter((item) => !item.name.includes("/") || isTable(item) || mayBePicture(item));
  items.sort((first, second) => first.name.localeCompare(second.name, "en", { numeric: true }));
  byId("remarks").replaceChildren();
  if (items.length < all.length) remark(`Left out ${counted(all.length - items.length, "file")} of other kinds.`);
  for (const [index, item] of items.entries()) {
    byId("working").hidden = false;
    byId("progress").textContent = `Working on ${index + 1} of ${items.length}…`;
    const answers = stops === stopsBefore ? await answerFile(item) : [];
    if (stops !== stopsBefore) return remark(`Stopped, with ${counted(items.length - index, "file")} to go.`);
    answers.forEach((answer) => add(answer));
    if (!index) select(answers[0]);
  }
}

function enqueue(found) {
  const stopsBefore = stops;
  queue = queue
    .then(() => answerFiles(found, stopsBefore))
    .catch((fault) => byId("remarks").append(text("warning error", `Not all files were answered. ${fault.message}`)))
    .finally(() => (byId("working").hidden = true));
}

async function answerTyped({ input, cells }) {
  const reply = await ask(JSON.stringify({ inputs: [input] })).catch((fault) => ({ error: fault.message }));
  if (reply.error) return select({ error: reply.error, isTyped: true });
  const answer = { name: `typed ${++typed}`, row: reply.predictions[0], notices: reply.notices, cells, isTyped: true };
  add(answer);
  select(answer);
}

for (const id of ["files", "folder"]) {
  byId(id).onchange = ({ target }) => {
    enqueue(chosenFiles(target.files));
    target.value = "";
  };
}
document.onpaste = ({ clipboardData: { files }, target }) => {
  // Cells that are copied from a spreadsheet come with a picture of themselves.
  if (files.length && !target.form) enqueue(chosenFiles(files));
};
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") enqueue(droppedFiles(event.dataTransfer));
};
byId("choose-folder").onclick = () => byId("folder").click();
byId("stop").onclick = () => stops++;
byId("reload").onclick = () => location.reload();
byId("clear").onclick = () => {
  stops++;
  clear();
};
// A server that has gone is reported with the next answer.
window.onfocus = () => checkModel().catch(() => {});

document.title = `${model.name} – cnnctl`;
byId("name").textContent = model.name;
byId("about").textContent = model.task + (model.classes.length ? `, ${model.classes.length} ${model.classes.length > 1 ? "classes" : "class"}` : "");
byId("outdated").hidden = !model.file_changed;
byId("kind").textContent = takesPictures ? "pictures or folders" : "CSV files";
byId("drop").classList.toggle("small", !takesPictures);
byId("choose-folder").hidden = !takesPictures;
byId("drop").hidden = false;
if (!takesPictures) offerForm(answerTyped);
