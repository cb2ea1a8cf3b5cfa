// Reading what is dropped: the files in folders, and the rows of CSV files.

const DELIMITERS = ["\t", ";", ",", "|"];
const CLUTTER = /(^|\/)(\.|__MACOSX\/|thumbs\.db$|desktop\.ini$)/i;

async function filesUnder(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [{ name: entry.fullPath.slice(1), file }];
  }
  const reader = entry.createReader();
  const found = [];
  // A folder's reader gives about a hundred entries at a time, and then none.
  for (let some; (some = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    for (const each of some) found.push(await filesUnder(each));
  }
  return found.flat();
}

/** Return each file with its name, which has its path if it is in a chosen folder. */
export const chosenFiles = (files) => [...files].map((file) => ({ name: file.webkitRelativePath || file.name, file }));

/** Return the same for a drop. The browser empties `transfer` at the first `await`. */
export async function droppedFiles(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? filesUnder(entry) : chosenFiles([item.getAsFile()]);
  });
  return (await Promise.all(found)).flat();
}

export const isClutter = (name) => CLUTTER.test(name);

function decoded(bytes) {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return new TextDecoder("utf-16le").decode(bytes);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Error('This file is not text in UTF-8. Save it as "CSV UTF-8", or give it to cnnctl predict.');
  }
}

/** Split text into rows of cells, leaving out blank lines. Return null if a quote is not closed. */
function split(content, delimiter) {
  const cell = new RegExp(`(?:"([^"]*(?:""[^"]*)*)"|(?!")([^${delimiter}\\r\\n]*))([${delimiter}]|\\r\\n?|\\n|$)`, "y");
  const rows = [];
  for (let row = []; row.length || cell.lastIndex < content.length; ) {
    const match = cell.exec(content);
    if (!match) return null;
    row.push(match[1]?.replaceAll('""', '"') ?? match[2]);
    if (match[3] === delimiter) continue;
    if (row.some((each) => each.trim())) rows.push(row);
    row = [];
  }
  return rows;
}

/** Return a CSV file's `rows`, and its `delimiter`: the first that gives all rows the same width. */
export async function rowsOf(file) {
  const content = decoded(new Uint8Array(await file.arrayBuffer()));
  const firstLine = content.trimStart().match(/.*/)[0];
  const present = DELIMITERS.filter((delimiter) => firstLine.includes(delimiter));
  let fault = "This file has a quote that is never closed.";
  for (const delimiter of present.length ? present : [","]) {
    const rows = split(content, delimiter);
    if (!rows || (present.length > 1 && rows[0]?.length === 1)) continue;
    const odd = rows.findIndex((row) => row.length !== rows[0].length);
    if (odd < 0) return { rows, delimiter };
    fault = `Line ${odd + 1} has ${rows[odd].length} cells, but the first has ${rows[0].length}.`;
  }
  throw new Error(fault);
}
