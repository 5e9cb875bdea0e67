// Listing the dropped or chosen files, each as `{ file, name }`, and sorting them by kind.
import { model } from "./api.js";

/** Return the files of a drop event's `dataTransfer`, including those in directories. */
export async function listDroppedFiles(dataTransfer) {
  // The items are valid only until the event handler first yields.
  const lists = [...dataTransfer.items].filter((item) => item.kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry(), file = item.getAsFile();
    return entry?.isDirectory ? listEntryFiles(entry) : [{ file, name: file.name }];
  });
  return (await Promise.all(lists)).flat();
}

/** Return the files of a file `input`, and reset it so that the same file can be chosen again. */
export function takeChosenFiles(input) {
  const items = [...input.files].map((file) => ({ file, name: file.webkitRelativePath || file.name }));
  input.value = "";
  return items;
}

/** Split `items` into images, spreadsheets, and skipped files with their `reason`. */
export function classifyFiles(items) {
  const images = [], tables = [], skipped = [];
  for (const item of items.toSorted((first, second) => first.name.localeCompare(second.name, "en", { numeric: true }))) {
    const hasSuffix = (suffixes) => suffixes.some((suffix) => item.name.toLowerCase().endsWith(suffix));
    if (/(^|\/)(\.|__MACOSX\/|~\$)/.test(item.name)) skipped.push({ ...item, reason: "hidden or temporary file" });
    else if (hasSuffix(model.table_suffixes)) tables.push(item);
    // A DICOM file often has no suffix or a numeric one. A file outside a directory was chosen on purpose.
    else if (hasSuffix(model.suffixes) || !/\.[a-z][^./]*$/i.test(item.name) || !item.name.includes("/")) images.push({ ...item, type: "" });
    else skipped.push({ ...item, reason: "not an image file" });
  }
  return { images, tables, skipped };
}

async function listEntryFiles(entry) {
  if (entry.isFile) return [{ file: await new Promise((...callbacks) => entry.file(...callbacks)), name: entry.fullPath.slice(1) }];
  const reader = entry.createReader(), files = [];
  for (let entries; (entries = await new Promise((...callbacks) => reader.readEntries(...callbacks))).length; ) {
    files.push(...(await Promise.all(entries.map(listEntryFiles))).flat());
  }
  return files;
}
